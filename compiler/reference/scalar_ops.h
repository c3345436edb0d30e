#pragma once

#include "compiler/ir/op.h"

namespace kiln {

// A map of one or two operands of `type`, other than a cast. Floats come back unrounded.
Element ApplyMap(Op op, ElementType type, Element a, Element b);

Element CastElement(ElementType from, ElementType to, Element value);

// Rounds a float to `type`'s precision, and leaves anything else as it is.
inline Element Rounded(ElementType type, Element value) {
  return IsFloat(type) ? FromReal(type, value.real) : value;
}

}  // namespace kiln
