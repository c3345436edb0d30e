#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln {

// The passes from an imported graph to one that is ready for fusion.
std::vector<Pass> GraphPasses(bool bfloat16_products = false);

}  // namespace kiln
