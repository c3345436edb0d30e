// What the operators of attention share: splitting heads, and rotating them by position.
#pragma once

#include "compiler/operators/onnx_node.h"

namespace kiln::compiler {

// SplitHeads turns [batch, sequence, heads * size] into [batch, heads, sequence, size], and
// JoinHeads is its inverse.
Value SplitHeads(OnnxNode& n, Value x, const Expr& heads);
Value JoinHeads(OnnxNode& n, Value x);

// Rotates `half` pairs of elements in each head of `x`, which is split into heads. `cos` and `sin`
// are [batch, sequence, at least `half`]. A pair is two neighbours if `interleaved`, and is
// otherwise `half` apart.
Value Rotated(OnnxNode& n, Value x, Value cos, Value sin, const Expr& half, bool interleaved);

// Returns the products of `query` and `key`, which are split into heads, times the node's `scale`.
Value ScaledProducts(OnnxNode& n, Value query, Value key);

}  // namespace kiln::compiler
