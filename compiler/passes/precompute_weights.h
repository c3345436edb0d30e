#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// The most that precomputing one node may cost, in steps of the reference evaluator. More expensive
// work is left to kernels.
inline constexpr int64_t kPrecomputeBudget = int64_t{1} << 21;

// Moves what depends only on weights and literals, such as the scale of a batch norm, into one
// `precompute` node that runs when a bundle is assembled. Its results count as weights. Afterwards
// every literal outside it is a scalar, which lowering needs.
bool PrecomputeWeights(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
