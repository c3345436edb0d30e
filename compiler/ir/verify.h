#pragma once

#include "compiler/ir/graph.h"

namespace kiln {

// Both throw an invalid-input error that says what does not hold.

// Checks that a node's operands, attributes and result types agree.
void VerifyNode(const Node& node);
// Checks every node, regions included, and that each value is defined before it is used.
void Verify(const Graph& graph);

// The shape that NumPy's rules give two operands.
Exprs BroadcastShapes(const Exprs& a, const Exprs& b);

}  // namespace kiln
