// Translates GPU kernels into host code that the emulator can run.
#pragma once

#include <cstdint>
#include <string>

namespace kiln::emulator {

// A translated kernel. `run` executes one of its threads.
struct HostKernel {
  void (*run)(const uint64_t* parameters) = nullptr;
  size_t parameters = 0;
  uint32_t threads = 0;  // The number of threads that a block must have.
};

// Compiles a GPU kernel's LLVM IR for this machine. Its intrinsics and its accesses to global and
// shared memory become calls of the functions in instructions.h, and calls of libdevice go to the C
// library. The result lasts as long as the process. Throws a Fault for what the emulator does not
// know.
HostKernel Translate(const std::string& ir, const std::string& entry);

}  // namespace kiln::emulator
