#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln {

// Makes each output a distinct value in plain layout that some kernel computes, by adding copies.
// Run it last: other passes may merge them again.
bool SeparateOutputs(Graph& graph, PassListener& listener);

}  // namespace kiln
