#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Merges consecutive reshapes and consecutive transposes, and turns small integer powers and
// divisions by a power of two into multiplications. Decompose must have run first.
bool Simplify(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
