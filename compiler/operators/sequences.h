// Sequences whose length is known only at run time. Such a sequence is "flat": it has two operands,
// a vector with the elements of all its tensors, and an int64 matrix with one row for each tensor's
// shape. So its tensors all have one element type and one rank.
#pragma once

#include "compiler/operators/shape_builder.h"

namespace kiln::compiler {

inline constexpr Op kFlatSequence = Op::kReshape;

inline bool IsFlat(Value sequence) { return sequence.op() == kFlatSequence; }

struct ItemType {
  ElementType element;
  int64_t rank;
};

// Returns what a sequence holds, or nothing if it is empty at compile time.
std::optional<ItemType> ItemTypeOf(Value sequence);
// Returns the two operands of the sequence's flat form.
Values FlatParts(ShapeBuilder& b, Value sequence, const ItemType& type);

Expr LengthOfSequence(Value sequence);
// These take a position from 0 up to the length, which they do not check.
Value ItemAt(ShapeBuilder& b, Value sequence, const Expr& position);
// Returns the sequence with `removed` tensors at `position` replaced by `added`.
Value Spliced(ShapeBuilder& b, Value sequence, const Expr& position, int64_t removed, Values added);

}  // namespace kiln::compiler
