#pragma once

#include <string>
#include <vector>

#include "client/rpc/farm.h"
#include "compiler/onnx/model_file.h"

namespace kiln::client {

struct UploadedWeights {
  std::string list;    // A serialised WeightList.
  uint64_t bytes = 0;  // The size of all the weights.
  uint64_t sent = 0;   // The size of the chunks that the farm did not have yet.
};

// Sends a model's weights for a kept build or, if `build` is empty, to the team's registry.
UploadedWeights UploadWeights(const std::vector<compiler::WeightView>& weights, Farm& farm,
                              const std::string& build = "");

}  // namespace kiln::client
