#pragma once

#include <array>

#include "tests/cuda/instructions.h"
#include "tests/cuda/memory.h"

namespace kiln::emulator {

inline constexpr int kLanes = 32;

// Does an instruction that a warp's lanes take part in together. `lanes` is null for the others.
void ExecuteInWarp(Instruction instruction, const std::array<Words*, kLanes>& lanes,
                   int first_thread, SharedMemory& shared);

}  // namespace kiln::emulator
