// Runs what PrecomputeWeights has moved out of a model.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

// Returns whether the node is computed directly from a weight's bytes, without the reference
// evaluator, and so is affordable at any size. Such nodes are roundings to bfloat16, and int32 sums
// of bytes along adjacent axes.
bool IsStreamed(const Node& node);

// Returns the indices of the model's weights that a value of a `precompute` region depends on.
std::set<int64_t> WeightsBehind(Value value);

// Computes the outputs of a `precompute` region from a model's weights.
class Precomputation {
 public:
  // Returns the bytes of a model's weight by its index. They need to stay valid only until the next
  // call.
  using Weights = std::function<std::string_view(int64_t index)>;

  // Evaluates the graph. `check_in` is called between nodes, and may throw to abandon the work.
  Precomputation(Graph graph, Weights weights, const std::function<void()>& check_in);

  // Returns the bytes of output `index`, which stay valid until the next call. Weights are rounded
  // to bfloat16 or transformed here, on demand, so that only one such weight is in
  // memory at a time.
  std::string_view Result(size_t index);

 private:
  Weights weights_;
  std::vector<std::string> results_;
  Graph conversions_;                        // Holds the nodes below, and their weights.
  std::map<size_t, const Node*> on_demand_;  // By the index of the output.
  std::string converted_;
};

}  // namespace kiln::compiler
