// Lowers a fusion group from the graph IR to the loop IR.
#pragma once

#include "compiler/ir/graph.h"
#include "compiler/loop/kernel.h"

namespace kiln::compiler {

// Gives each node of a group a top-level stage with serial loops and a buffer of its own, and turns
// views into index expressions. The last stage copies the results out. The kernel's arguments are
// the group's inputs, then its outputs.
//
// Throws an invalid-input error unless the group holds only primitives and scalar literals, and its
// results all have one shape.
Kernel Lower(const Graph& group);

}  // namespace kiln::compiler
