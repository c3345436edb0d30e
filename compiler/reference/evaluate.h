// The reference evaluator: each operation by its definition, one element at a time, with sums in
// double precision. It shares no code with decomposition or lowering, so that it can judge them.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln {

struct EvaluationHooks {
  // Gives the value of a `weight` node.
  std::function<Tensor(int64_t index)> weight;
  // Sees each node of the outermost graph, and its results.
  std::function<void(const Node&, std::span<const Tensor>)> observe;
};

// Open dimensions that are not in `dimensions` take their values from the inputs.
// Throws an invalid-input error for inputs of
// the wrong type and for an index out of range.
std::vector<Tensor> Evaluate(const Graph& graph, std::vector<Tensor> inputs,
                             const EvaluationHooks& hooks = {}, Substitution dimensions = {});

// One node without regions. `dimensions` has the values of any symbols in it.
Tensor EvaluateNode(const Node& node, const std::vector<const Tensor*>& operands,
                    const Substitution& dimensions = {});

// The number of steps that EvaluateNode takes, for budgets.
Expr EvaluationCost(const Node& node);

}  // namespace kiln
