// Emulates the instructions of a warp: shuffles, ldmatrix and mma.
#pragma once

#include <array>

#include "tests/support/cuda/instructions.h"
#include "tests/support/cuda/memory.h"

namespace kiln::emulator {

inline constexpr int kLanes = 32;

// Executes an instruction that the lanes of a warp take part in together. `lanes` holds each lane's
// operands, or null for a lane that takes no part. `first_thread` is the thread number of lane 0.
void ExecuteInWarp(Instruction instruction, const std::array<Words*, kLanes>& lanes,
                   int first_thread, SharedMemory& shared);

}  // namespace kiln::emulator
