#pragma once

#include <functional>

#include "compiler/passes/pass_manager.h"

namespace kiln::fusion {

// Returns whether the target can run a group as one kernel, within its limits.
using GroupTest = std::function<bool(const compiler::Graph& group)>;

// Merges each chain of three groups (a contraction, reductions, and another contraction) in which
// each is the only reader of the one before, if `fits` accepts the merged group. FormGroups must
// have run first. The replaced groups stay in the graph, unused.
bool MergeAttention(compiler::Graph& graph, compiler::PassListener& listener,
                    const GroupTest& fits);

}  // namespace kiln::fusion
