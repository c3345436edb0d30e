// How far two results may differ.
#pragma once

#include "compiler/ir/tensor.h"

namespace kiln {

// The largest difference as a share of the largest expected magnitude. Infinite if the shapes, any
// integers, or the places of NaNs and infinities differ.
double RelativeError(const Tensor& expected, const Tensor& actual);

// What rounding may explain in a tensor of this type.
double ToleranceFor(ElementType type);

}  // namespace kiln
