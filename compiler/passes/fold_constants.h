#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln {

// In steps of the reference evaluator, for one node.
inline constexpr int64_t kFoldingBudget = int64_t{1} << 16;

// Evaluates the nodes whose operands are all literals, unless one would cost more than `budget`.
// Weights are not literals: see PrecomputeWeights.
bool FoldConstants(Graph& graph, PassListener& listener, int64_t budget = kFoldingBudget);

}  // namespace kiln
