// The scheduling rule for contractions and windows on a CPU.
#pragma once

#include <string>

#include "compiler/schedule/planner.h"

namespace kiln::compiler {

// Schedules a matmul, a convolution or a pooling, `anchor`, whose only reader is the output stage
// `out`: a tile of accumulators stays in registers for the whole sum, and then goes through the
// epilogue. If the rule declines, loops may have been split, which changes no result.
std::optional<Declined> TileContraction(Planner& p, const std::string& anchor,
                                        const std::string& out);

}  // namespace kiln::compiler
