#include "worker/jobs/weight_file.h"

#include <algorithm>

#include "base/atomic_file.h"
#include "base/message.h"
#include "base/system.h"
#include "protocol/schema/wire.h"

namespace kiln::worker {
namespace {

size_t LargestChunkOf(schema::WeightList::Weight::Reader weight) {
  const std::optional<ElementType> type = ElementTypeNumbered(weight.getElementType());
  size_t bytes = type ? BytesOf(*type) : protocol::kChunkBytes;
  for (const int64_t extent : weight.getShape())
    bytes =
        std::min(bytes * std::min<size_t>(extent, protocol::kChunkBytes), protocol::kChunkBytes);
  return bytes;
}

std::vector<protocol::Chunk> ChunksOf(schema::WeightList::Weight::Reader weight) {
  const size_t size = LargestChunkOf(weight);
  std::vector<protocol::Chunk> chunks;
  for (const auto digest : weight.getChunks())
    chunks.emplace_back(Digest::FromBytes(AsView(digest)), size);
  return chunks;
}

compiler::WeightView EmptyViewOf(schema::WeightList::Weight::Reader weight) {
  const std::optional<ElementType> type = ElementTypeNumbered(weight.getElementType());
  if (!type) throw InvalidInput("a weight has no known element type");
  return {*type, ToVector(weight.getShape())};
}

}  // namespace

WeightFile::WeightFile(schema::WeightList::Reader list, const protocol::ChunkSource& source,
                       const std::filesystem::path& folder) {
  std::vector<protocol::Chunk> chunks;
  for (const auto weight : list.getWeights())
    std::ranges::copy(ChunksOf(weight), std::back_inserter(chunks));
  AtomicFile file(folder / RandomName());  // It is never committed.
  std::vector<size_t> offsets = {0};
  source(chunks, [&](std::string_view chunk) {
    file.Append(chunk);
    offsets.push_back(offsets.back() + chunk.size());
  });
  const std::string_view bytes = file_.emplace(file.temporary_path()).bytes();
  for (size_t chunk = 0; const auto weight : list.getWeights()) {
    const size_t start = offsets.at(chunk);
    chunk += weight.getChunks().size();
    compiler::WeightView& view = weights_.emplace_back(EmptyViewOf(weight));
    view.bytes = bytes.substr(start, offsets.at(chunk) - start);
    view.file = &*file_;
  }
}

std::vector<compiler::WeightView> WeightsOnDemand(schema::WeightList::Reader list,
                                                  const protocol::ChunkSource& source) {
  std::vector<compiler::WeightView> weights;
  for (const auto weight : list.getWeights()) {
    const std::vector<protocol::Chunk> chunks = ChunksOf(weight);
    compiler::WeightView& view = weights.emplace_back(EmptyViewOf(weight));
    view.digest->Get([&] { return protocol::DigestOfChunks(chunks); });
    view.compute = [chunks, source](std::string& room) -> std::string_view {
      room.clear();
      source(chunks, [&](std::string_view chunk) { room += chunk; });
      return room;
    };
  }
  return weights;
}

}  // namespace kiln::worker
