// The parts of the CUDA Toolkit that compiling uses. The first call loads them, and throws an
// unsupported error if they are missing. No GPU or driver is needed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace kiln::compiler {

// A kernel's machine code for a GPU, with the resources that the assembler reports for it.
struct Cubin {
  std::string image;
  int64_t registers = 0;    // Registers that each thread uses.
  int64_t spill_bytes = 0;  // Bytes of spill stores in each thread.
};

// Assembles PTX for a compute capability, given as in Target. Throws an internal error with the
// assembler's log if that fails.
Cubin AssemblePtx(const std::string& ptx, int capability);

// Returns the path of libdevice, the bitcode of NVIDIA's mathematical functions.
std::filesystem::path LibdevicePath();

}  // namespace kiln::compiler
