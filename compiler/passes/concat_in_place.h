#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Replaces a concat that would be a kernel of its own by a chain of `insert`s, one for each part.
// Each becomes the root of its part's group, so a product or a window writes straight into the
// result. Layouts must have been assigned.
bool ConcatInPlace(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
