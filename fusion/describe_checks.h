#pragma once

#include "compiler/ir/graph.h"
#include "compiler/passes/pass_manager.h"

namespace kiln::fusion {

// Records what the runtime needs to report a bad index. A group that checks indices gets the
// attribute `limits`, with one size for each check in the order in which they are lowered, and the
// attributes `check0`, `check1`... that name the node and the model's input. It must run before the
// groups are put into canonical form.
bool DescribeChecks(compiler::Graph& graph, compiler::PassListener& listener);

}  // namespace kiln::fusion
