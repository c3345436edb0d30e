// The reference evaluator. It computes each operation by its definition, one element at a time,
// with sums in double precision. It shares no code with decomposition or lowering, so it can be
// used to check them.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

struct EvaluationHooks {
  // Returns the value of a `weight` node. It must be set if the graph reads weights.
  std::function<Tensor(int64_t index)> weight;
  // If set, is called with each node of the outermost graph, other than inputs and weights, and
  // with its results.
  std::function<void(const Node&, std::span<const Tensor>)> observe;
};

// Runs `graph` and returns its outputs. Open dimensions that are not in `dimensions` take their
// values from the inputs. Throws an invalid-input error if an input has the wrong type or shape, an
// index is out of range, or a `require` node fails.
std::vector<Tensor> Evaluate(const Graph& graph, std::vector<Tensor> inputs,
                             const EvaluationHooks& hooks = {}, Substitution dimensions = {});

// Evaluates one computation that has no regions. `dimensions` gives the values of any symbols in
// it. Throws an unsupported error if the result would be too large.
Tensor EvaluateNode(const Node& node, const std::vector<const Tensor*>& operands,
                    const Substitution& dimensions = {});

// Estimates the number of steps that EvaluateNode takes, for comparison with a budget.
Expr EvaluationCost(const Node& node);

}  // namespace kiln::compiler
