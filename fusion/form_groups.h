#pragma once

#include <vector>

#include "compiler/passes/pass_manager.h"
#include "fusion/merge_attention.h"

namespace kiln::fusion {

// Puts every computation into a `group` node, as Partition decides. Each has a `boundary` attribute
// that says why it ends where it does.
bool FormGroups(compiler::Graph& graph, compiler::PassListener& listener, bool fuse);

// Returns the passes that take a graph of primitives to a graph of canonical groups. Attention is
// merged only if `fuse` is set and `attention_fits` is given.
std::vector<compiler::Pass> FusionPasses(bool fuse, const GroupTest& attention_fits = {});

}  // namespace kiln::fusion
