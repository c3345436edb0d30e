#pragma once

#include <vector>

#include "compiler/passes/pass_manager.h"
#include "fusion/merge_attention.h"

namespace kiln {

// Puts every computation into a `group` node, as Partition decides. Each has a `boundary` attribute
// that says why it ends where it does.
bool FormGroups(Graph& graph, PassListener& listener, bool fuse);

// The passes from a graph of primitives to a graph of canonical groups. Attention is merged only
// for a target that has a test for it.
std::vector<Pass> FusionPasses(bool fuse, const GroupTest& attention_fits = {});

}  // namespace kiln
