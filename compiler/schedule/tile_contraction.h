#pragma once

#include <string>

#include "compiler/schedule/planner.h"

namespace kiln {

// Schedules a matmul, a convolution or a pooling, `anchor`, whose only reader is the output stage
// `out`: a tile of accumulators stays in registers for the whole sum, and then goes through the
// epilogue. Returns false if the stage has no axis that suits vectors; loops may have been split.
bool TileContraction(Planner& p, const std::string& anchor, const std::string& out);

}  // namespace kiln
