#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "base/digest.h"
#include "compiler/onnx/model_file.h"
#include "protocol/schema/chunks.h"
#include "protocol/schema/farm.capnp.h"

namespace kiln::worker {

// Gathers a model's weights from their chunks into a file in `folder` that has no name, and maps
// it. The views are valid for as long as this object exists.
class WeightFile {
 public:
  WeightFile(schema::WeightList::Reader list, const protocol::ChunkSource& source,
             const std::filesystem::path& folder);

  const std::vector<compiler::WeightView>& weights() const { return weights_; }

 private:
  std::optional<MappedFile> file_;
  std::vector<compiler::WeightView> weights_;
};

// Returns the same weights, each of which is downloaded whenever it is read. Their digests are
// known without that.
std::vector<compiler::WeightView> WeightsOnDemand(schema::WeightList::Reader list,
                                                  const protocol::ChunkSource& source);

}  // namespace kiln::worker
