#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln {

// Gives the operands of every map the shape of its result. Fusion and lowering need this.
bool MakeBroadcastsExplicit(Graph& graph, PassListener& listener);

// Merges broadcasts, and moves them after the maps and extremes that would repeat their work.
// Keeps them explicit.
bool RemoveNeedlessBroadcasts(Graph& graph, PassListener& listener);

}  // namespace kiln
