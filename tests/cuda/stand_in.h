// A stand-in for NVIDIA's libcuda.so.1, for tests. It takes a kernel's LLVM IR from the listings of
// `kiln compile --dump`, in the folder that $KILN_EMULATOR_LISTINGS names, and emulates it.
//
// It is as strict and as late as the driver may be: work on a stream is done only when something
// waits for it.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace kiln::emulator {

struct StandIn {
  int version = 13000;
  int capability = 90;
  size_t memory_bytes = size_t{8} << 30;
  int64_t calls_until_failure = -1;  // That one call fails.

  std::map<std::string, int64_t> calls;
  size_t uploaded_bytes = 0;
  int64_t ptx_modules = 0;
  int64_t live_objects = 0;
};

StandIn& TheStandIn();

}  // namespace kiln::emulator
