#pragma once

// How the values of `if` and `loop` nodes line up with their regions. docs/ir.md defines both.

#include <span>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

// Returns the operands of `node` that the inputs of its region number `index` stand for.
std::span<const Value> OperandsOfRegion(const Node& node, size_t index);

// Returns how many values a loop carries from one iteration to the next. They are its first
// operands and results, and the first inputs and outputs of its body.
inline size_t CarriedBy(const Node& loop) { return loop.expr("carried").value(); }

// Maps each dimension of `declared` that is listed in the node's `defines` attribute to the size
// that `actual` has along the same axis.
Substitution DefinedSizes(const Node& node, const Exprs& declared, const Exprs& actual);

// Checks a control node's operands, attributes and regions against one another. Throws an
// invalid-input error that says what is wrong.
void VerifyControl(const Node& node);

}  // namespace kiln::compiler
