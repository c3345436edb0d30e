// What convolutions and poolings have in common.
#pragma once

#include "compiler/operators/onnx_node.h"

namespace kiln::compiler {

// The geometry of a sliding window. Each list has one entry for each spatial axis.
struct Sliding {
  Exprs kernel, strides, dilations, before, after, output;
};

// Reads the node's strides, dilations and padding, for a window of shape `kernel` over an image of
// shape `input`.
Sliding SlidingOf(OnnxNode& n, const Exprs& input, const Exprs& kernel);

// Image puts the two leading axes before the spatial ones, and Spatial takes them away.
Exprs Image(const Expr& batch, const Expr& channels, Exprs spatial);
Exprs Spatial(const Exprs& shape);

// Adds the bias at `input`, if there is one, to each channel of `y`.
Value WithBias(OnnxNode& n, Value y, size_t input = 2);

}  // namespace kiln::compiler
