#include "worker/jobs/weight_file.h"

#include "base/atomic_file.h"
#include "base/message.h"
#include "base/system.h"

namespace kiln::worker {

WeightFile::WeightFile(schema::WeightList::Reader list, const protocol::ChunkSource& source,
                       const std::filesystem::path& folder) {
  std::vector<Digest> digests;
  for (const auto weight : list.getWeights()) {
    for (const auto digest : weight.getChunks())
      digests.push_back(Digest::FromBytes(AsView(digest)));
  }
  AtomicFile file(folder / RandomName());  // It is never committed.
  std::vector<size_t> offsets = {0};
  source(digests, [&](std::string_view chunk) {
    file.Append(chunk);
    offsets.push_back(offsets.back() + chunk.size());
  });
  const std::string_view bytes = file_.emplace(file.temporary_path()).bytes();
  for (size_t chunk = 0; const auto weight : list.getWeights()) {
    const std::optional<ElementType> type = ElementTypeNumbered(weight.getElementType());
    if (!type) throw InvalidInput("a weight has no known element type");
    const size_t start = offsets.at(chunk);
    chunk += weight.getChunks().size();
    weights_.push_back({*type, ToVector(weight.getShape()),
                        bytes.substr(start, offsets.at(chunk) - start), &*file_});
  }
}

}  // namespace kiln::worker
