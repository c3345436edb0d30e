#pragma once

#include <vector>

#include "compiler/loop/kernel.h"

namespace kiln {

// One side of a product: a load, perhaps widened, which is zero outside `bounds`.
struct Factor {
  Scalar load;
  Bounds bounds;

  bool Uses(const std::string& variable) const;
};

// Empty unless the stage sums products of two such, starting from zero.
std::vector<Factor> FactorsOf(const Stage& stage);

}  // namespace kiln
