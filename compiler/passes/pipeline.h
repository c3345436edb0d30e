#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Returns the passes that take an imported graph to one that is ready for fusion.
std::vector<Pass> GraphPasses(bool bfloat16_products = false);

}  // namespace kiln::compiler
