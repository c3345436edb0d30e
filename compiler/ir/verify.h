#pragma once

#include "compiler/ir/graph.h"

namespace kiln::compiler {

// The verifier of the graph IR. VerifyNode and Verify throw an invalid-input error that says what
// is wrong.

// Checks that a node's operands, attributes and result types agree.
void VerifyNode(const Node& node);
// Checks every node, regions included, and that each value is defined before it is used.
void Verify(const Graph& graph);

// Returns the shape that `a` and `b` broadcast to by NumPy's rules. Throws an invalid-input error
// if they are incompatible.
Exprs BroadcastShapes(const Exprs& a, const Exprs& b);

}  // namespace kiln::compiler
