#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln {

// Puts every computation into a `group` node, as Partition decides. Each has a `boundary` attribute
// that says why it ends where it does. Inputs and nodes are in the order of a depth-first walk from
// the result, so that neither names nor the model's order of nodes show in a group.
bool FormGroups(Graph& graph, PassListener& listener, bool fuse);

// Scoped to a group: drops what does not affect its code, so that its text can be a cache key.
bool CanonicalizeGroup(Graph& group, PassListener& listener);

// The passes from a graph of primitives to a graph of canonical groups.
std::vector<Pass> FusionPasses(bool fuse);

}  // namespace kiln
