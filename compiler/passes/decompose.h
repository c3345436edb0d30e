#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln {

// Replaces every composite operation by primitives. A convolution gives a channels-last result.
bool Decompose(Graph& graph, PassListener& listener);

}  // namespace kiln
