#pragma once

#include "compiler/ir/graph.h"
#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Replaces sorts, running sums and running products by calls of the runtime's routines, which only
// CPUs have.
bool UseRoutines(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
