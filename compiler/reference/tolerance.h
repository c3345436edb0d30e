// How far two results may differ.
#pragma once

#include "compiler/ir/tensor.h"

namespace kiln::compiler {

// Returns the largest absolute difference, divided by the largest finite magnitude in `expected`.
// Returns infinity if the types, the shapes, any integers, or the positions of NaNs and infinities
// differ.
double RelativeError(const Tensor& expected, const Tensor& actual);

// Returns the largest RelativeError that is put down to rounding in a tensor of this type.
double ToleranceFor(ElementType type);

}  // namespace kiln::compiler
