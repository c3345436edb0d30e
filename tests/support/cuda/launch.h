// Runs a kernel on the emulated GPU.
#pragma once

#include <span>

#include "tests/support/cuda/memory.h"
#include "tests/support/cuda/translate.h"

namespace kiln::emulator {

// Runs the blocks one at a time, with a fibre for each thread. The order of blocks and of threads
// changes from one launch to the next. An asynchronous copy lands only when it is waited for.
// Throws a Fault for an access that is out of bounds or races, and for threads that do not all
// reach the same barrier or warp instruction. Only one launch may run at a time.
void Launch(const HostKernel& kernel, uint32_t blocks, size_t shared_bytes,
            std::span<const uint64_t> parameters, GlobalMemory& global);

}  // namespace kiln::emulator
