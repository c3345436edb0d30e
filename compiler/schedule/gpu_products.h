// The scheduling rule for matrix products, convolutions and attention on a GPU.
#pragma once

#include "compiler/schedule/planner.h"

namespace kiln::compiler {

// Gives each block a tile of a matrix product or a convolution, with its epilogue. One operand may
// come from another product through reductions along its rows, which is attention: those rows then
// stay in shared memory. If the rule declines, the kernel may be half scheduled.
std::optional<Declined> TileProducts(Planner& p, bool tf32);

}  // namespace kiln::compiler
