// The parts of the CUDA Toolkit that compiling uses. The first call loads them, and throws an
// unsupported error if they are missing. No GPU or driver is needed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace kiln {

struct Cubin {
  std::string image;
  int64_t registers = 0;    // Of each thread.
  int64_t spill_bytes = 0;  // That each thread stores.
};

// `capability` is as in Target.
Cubin AssemblePtx(const std::string& ptx, int capability);

// The bitcode of NVIDIA's mathematical functions.
std::filesystem::path LibdevicePath();

}  // namespace kiln
