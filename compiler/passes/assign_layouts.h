#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Propagates the channels-last layout of convolutions through the operations after them, and copies
// the input of a convolution that arrives in another layout. The pass affects only speed.
bool AssignLayouts(Graph& graph, PassListener& listener, bool for_cpu);

}  // namespace kiln::compiler
