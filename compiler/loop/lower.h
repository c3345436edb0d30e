#pragma once

#include "compiler/ir/graph.h"
#include "compiler/loop/kernel.h"

namespace kiln {

// Gives each node of a group a top-level stage with serial loops and a buffer of its own, and
// turns views into index expressions. The last stage copies the results out. The kernel's arguments
// are the group's inputs, then its outputs. Needs primitives, and only scalar literals.
Kernel Lower(const Graph& group);

}  // namespace kiln
