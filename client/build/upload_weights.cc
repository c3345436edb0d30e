#include "client/build/upload_weights.h"

#include "client/rpc/chunk_transfer.h"

namespace kiln::client {

UploadedWeights UploadWeights(const std::vector<compiler::WeightView>& weights, Farm& farm,
                              const std::string& build) {
  Chunks chunks(farm);
  uint64_t bytes = 0;
  Draft<schema::WeightList> list;
  auto listed = list->initWeights(weights.size());
  for (uint32_t i = 0; const compiler::WeightView& weight : weights) {
    auto out = listed[i++];
    out.setElementType(static_cast<uint8_t>(weight.type));
    Fill(out.initShape(weight.shape.size()), weight.shape);
    chunks.Add(weight.bytes, [&](uint32_t count) { return out.initChunks(count); });
    bytes += weight.bytes.size();
  }
  return {list.Bytes(), bytes, ChunkTransfer(farm, build).Upload(chunks)};
}

}  // namespace kiln::client
