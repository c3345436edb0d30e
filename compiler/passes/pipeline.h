#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

struct PassOptions {
  bool for_cpu = true;
  bool has_byte_dot = true;  // Whether the target multiplies bytes without widening them first.
  bool bfloat16_products = false;
  bool fuse = true;
  bool winograd = false;
  bool strassen = false;
};

// Returns the passes that take an imported graph to one that is ready for fusion.
std::vector<Pass> GraphPasses(const PassOptions& options = {});

}  // namespace kiln::compiler
