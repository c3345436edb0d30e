#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln {

// Merges chains of views, and turns small whole powers into products. Needs Decompose.
bool Simplify(Graph& graph, PassListener& listener);

}  // namespace kiln
