#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Replaces every composite operation by primitives, and splits wide concats. The result of a
// convolution gets the channels-last layout.
bool Decompose(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
