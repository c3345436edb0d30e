#pragma once

#include "compiler/ir/op.h"

namespace kiln::compiler {

// Applies an elementwise operation, other than a cast or a select, to operands of `type`. A unary
// operation ignores `b`. A float result is not rounded to `type`.
Element ApplyMap(Op op, ElementType type, Element a, Element b);

Element CastElement(ElementType from, ElementType to, Element value);

// Rounds a float to `type`'s precision, and leaves anything else as it is.
inline Element Rounded(ElementType type, Element value) {
  return IsFloat(type) ? FromReal(type, value.real) : value;
}

}  // namespace kiln::compiler
