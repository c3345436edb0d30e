#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// The most that folding one node may cost, in steps of the reference evaluator.
inline constexpr int64_t kFoldingBudget = int64_t{1} << 16;

// Replaces each node whose operands are all literals by its value, unless evaluating it would cost
// more than `budget`. Weights are not literals: see PrecomputeWeights.
bool FoldConstants(Graph& graph, PassListener& listener, int64_t budget = kFoldingBudget);

}  // namespace kiln::compiler
