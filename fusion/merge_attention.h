#pragma once

#include <functional>

#include "compiler/passes/pass_manager.h"

namespace kiln {

// Whether a target can run a group as one kernel, within its limits.
using GroupTest = std::function<bool(const Graph& group)>;

// Merges a contraction, the reductions that alone read it, and the contraction that alone reads
// those, where `fits` accepts the result. Needs groups. The old ones stay in the graph, unused.
bool MergeAttention(Graph& graph, PassListener& listener, const GroupTest& fits);

}  // namespace kiln
