#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Gives the operands of every map the shape of its result. Fusion and lowering need this.
bool MakeBroadcastsExplicit(Graph& graph, PassListener& listener);

// Merges chains of broadcasts, and moves a broadcast after a map or a min or max reduction that
// would otherwise repeat its work. Broadcasts stay explicit.
bool RemoveNeedlessBroadcasts(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
