#pragma once

#include <vector>

#include "compiler/passes/pass_manager.h"
#include "fusion/group_limits.h"

namespace kiln::fusion {

// Puts every computation into a `group` node, as Partition decides. Each has a `boundary` attribute
// that says why it ends where it does.
bool FormGroups(compiler::Graph& graph, compiler::PassListener& listener, bool fuse);

// Returns the passes that take a graph of primitives to a graph of canonical groups.
std::vector<compiler::Pass> FusionPasses(bool fuse, const GroupLimits& limits = {});

}  // namespace kiln::fusion
