// Runs what PrecomputeWeights has moved out of a model.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln {

// Whether the node is worked out straight from a weight's bytes, and so at any size: a rounding to
// bfloat16, or the int32 sums of bytes along neighbouring axes.
bool IsStreamed(const Node& node);

class Precomputation {
 public:
  // A model's weight by its index. The bytes need to last only until the next call.
  using Weights = std::function<std::string_view(int64_t index)>;

  // `check_in` is called often, and may throw.
  Precomputation(Graph graph, Weights weights, const std::function<void()>& check_in);

  // The bytes last until the next call. Roundings are done here, so that only one is in memory.
  std::string_view Result(size_t index);

 private:
  Weights weights_;
  std::vector<std::string> results_;
  std::map<size_t, int64_t> roundings_;  // From a result to its weight.
  std::string rounded_;
};

}  // namespace kiln
