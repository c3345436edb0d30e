#include "client/build/upload_weights.h"

#include <deque>
#include <optional>

#include "client/rpc/chunk_transfer.h"

namespace kiln::client {

UploadedWeights UploadWeights(const std::vector<compiler::WeightView>& weights, Farm& farm,
                              const std::string& build) {
  // Computed weights are sent whenever they have taken this much memory.
  constexpr size_t kMostComputedBytes = size_t{128} << 20;
  std::optional<Chunks> chunks(farm);
  std::deque<std::string> computed;
  size_t computed_bytes = 0;
  UploadedWeights uploaded;
  Draft<schema::WeightList> list;
  auto listed = list->initWeights(weights.size());
  for (uint32_t i = 0; const compiler::WeightView& weight : weights) {
    auto out = listed[i++];
    out.setElementType(static_cast<uint8_t>(weight.type));
    Fill(out.initShape(weight.shape.size()), weight.shape);
    const std::string_view bytes = weight.Read(computed.emplace_back());
    chunks->Add(bytes, [&](uint32_t count) { return out.initChunks(count); });
    uploaded.bytes += bytes.size();
    computed_bytes += computed.back().size();
    if (computed_bytes < kMostComputedBytes && i < weights.size()) continue;
    uploaded.sent += ChunkTransfer(farm, build).Upload(*chunks);
    chunks.emplace(farm);
    computed.clear();
    computed_bytes = 0;
  }
  uploaded.list = list.Bytes();
  return uploaded;
}

}  // namespace kiln::client
