#pragma once

#include <optional>
#include <string>

#include "compiler/loop/kernel.h"
#include "compiler/loop/target.h"

namespace kiln {

struct GpuCode {
  std::string ptx;
  int64_t shared_bytes = 0;
  int64_t registers = 0;
  int64_t spill_bytes = 0;
};

struct MachineCode {
  // A relocatable ELF file whose only function is a KernelFunction, or else a cubin.
  std::string object;
  Expr scratch_bytes;
  std::optional<GpuCode> gpu;
  // Only if listings were asked for. A GPU's IR is without libdevice, and its assembly is the PTX.
  std::string llvm_ir;
  std::string assembly;
};

// The same arguments always give the same bytes. A fault inside LLVM ends the process. On a GPU the
// entry point is called after `name`, so that profilers show it.
MachineCode GenerateCode(const Kernel& kernel, const Target& target, bool listings = false,
                         const std::string& name = "");

// Its microarchitecture, as in "znver4".
std::string NameOfHostCpu();

}  // namespace kiln
