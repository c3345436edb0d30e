#pragma once

// How the values of `if` and `loop` nodes line up with their regions. docs/ir.md defines both.

#include <span>

#include "compiler/ir/graph.h"

namespace kiln {

// The operands that the inputs of region `index` stand for.
std::span<const Value> OperandsOfRegion(const Node& node, size_t index);

// How many values a loop carries. They are its first operands and results, and the first inputs and
// outputs of its body.
inline size_t CarriedBy(const Node& loop) { return loop.expr("carried").value(); }

// The sizes that `actual` gives those dimensions of `declared` that the node defines.
Substitution DefinedSizes(const Node& node, const Exprs& declared, const Exprs& actual);

// Throws an invalid-input error that says what does not hold.
void VerifyControl(const Node& node);

}  // namespace kiln
