#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln {

// Carries the channels-last layout of convolutions through the operations after them, and copies
// the input of a convolution that arrives in another layout. Only speed depends on this.
bool AssignLayouts(Graph& graph, PassListener& listener);

}  // namespace kiln
