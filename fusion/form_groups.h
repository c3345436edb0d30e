#pragma once

#include <vector>

#include "compiler/passes/pass_manager.h"

namespace kiln {

// Puts every computation into a `group` node, as Partition decides. Each has a `boundary` attribute
// that says why it ends where it does.
bool FormGroups(Graph& graph, PassListener& listener, bool fuse);

// The passes from a graph of primitives to a graph of canonical groups.
std::vector<Pass> FusionPasses(bool fuse);

}  // namespace kiln
