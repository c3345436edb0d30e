#pragma once

// Gathers and scatters that several operators are made of.

#include "compiler/onnx/onnx_node.h"

namespace kiln {

Value AsIndices(OnnxNode& n, Value indices);

// As NumPy's take, and take_along_axis.
Value Take(OnnxNode& n, Value data, Value indices, int64_t axis);
Value TakeAlong(OnnxNode& n, Value data, Value indices, int64_t axis);
// The inverse of TakeAlong: a copy of `data` with `updates` combined into it.
Value PutAlong(OnnxNode& n, Value data, Value indices, Value updates, int64_t axis,
               Op combiner = Op::kCopy);

// The places where a vector of bools is true, in order. How many there are is read at run time.
Value TruePlaces(OnnxNode& n, Value mask);
// The coordinates of the true elements, one vector for each axis.
Values TrueCoordinates(OnnxNode& n, Value mask);

// The place of the first or last extreme along an axis, which is kept with extent 1.
Value PlaceOfExtreme(OnnxNode& n, Op combiner, Value x, int64_t axis, bool last = false);

}  // namespace kiln
