#pragma once

// Gathers and scatters that several operators are made of.

#include "compiler/operators/onnx_node.h"

namespace kiln::compiler {

// Casts `indices` to int64. Throws an invalid-input error if they are not integers.
Value AsIndices(OnnxNode& n, Value indices);

// These are NumPy's take and take_along_axis.
Value Take(OnnxNode& n, Value data, Value indices, int64_t axis);
Value TakeAlong(OnnxNode& n, Value data, Value indices, int64_t axis);
// Marks a gather or a scatter whose indices the compiler has made, so that kernels do not check
// them. A negative or too large one stands for the last element. Returns its argument.
Value Unchecked(Value indexed);
// The inverse of TakeAlong. Returns a copy of `data` with `updates` combined into it at `indices`.
Value PutAlong(OnnxNode& n, Value data, Value indices, Value updates, int64_t axis,
               Op combiner = Op::kCopy);

// Returns the indices at which a vector of bools is true, in order. Their number is read at run
// time.
Value TruePlaces(OnnxNode& n, Value mask);
// Returns the int64s that a routine has written after their count, which is read at run time. Each
// counts for `width` of them, and they come as a matrix of that width.
Value CountedRows(OnnxNode& n, Value result, int64_t width);
// Returns the coordinates of the true elements of `mask`, as one vector for each axis.
Values TrueCoordinates(OnnxNode& n, Value mask);

// Returns the index of the minimum or maximum along `axis`, which is kept with extent 1. A tie goes
// to the first such element, or with `last` to the last.
Value PlaceOfExtreme(OnnxNode& n, Op combiner, Value x, int64_t axis, bool last = false);

}  // namespace kiln::compiler
