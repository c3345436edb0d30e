#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln {

// Adds copies until each output is a distinct value in plain layout that some kernel computes, and
// each operand of control flow is in memory in plain layout. Run it last: other passes may merge
// the copies again.
bool SeparateOutputs(Graph& graph, PassListener& listener);

}  // namespace kiln
