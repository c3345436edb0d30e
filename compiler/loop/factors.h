// Recognises the stages that are sums of products, such as matmuls and convolutions.
#pragma once

#include <vector>

#include "compiler/loop/kernel.h"

namespace kiln::compiler {

// One side of a product: a load, perhaps widened, which is zero outside `bounds`.
struct Factor {
  Scalar load;
  Bounds bounds;

  bool Uses(const std::string& variable) const;
};

// Returns the two factors of a stage that sums their products, starting from zero. Returns an empty
// list for any other stage.
std::vector<Factor> FactorsOf(const Stage& stage);

}  // namespace kiln::compiler
