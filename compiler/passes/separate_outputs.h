#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Adds copies so that each output is a distinct value in plain layout that a kernel or control flow
// writes, and each operand of control flow is in memory in plain layout. Run it after the other
// rewrites, which could merge the copies again.
//
// The operands of a routine are put in memory in the same way. A scatter gets a first operand that
// nothing else reads, and is marked to update it in place.
bool SeparateOutputs(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
