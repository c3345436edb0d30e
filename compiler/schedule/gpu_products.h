#pragma once

#include "compiler/schedule/planner.h"

namespace kiln {

// Gives each block a tile of a matrix product or a convolution, with its epilogue. One operand may
// come from another product through reductions along its rows, which is attention: those rows then
// stay in shared memory. Returns false, or throws, if the kernel has no such form.
bool TileProducts(Planner& p, bool tf32);

}  // namespace kiln
