#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Computes float32 3x3 convolutions as compiler/ir/winograd.h describes, where that is estimated to
// be quicker. They must have one group, no stride and no dilation, and a filter that is a weight of
// the model. Broadcasts must be explicit, and layouts assigned.
bool UseWinograd(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
