#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Eliminates common subexpressions: the users of a node are made to read an earlier node that
// computes the same value.
bool MergeCommon(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
