#pragma once

#include <string>

#include "compiler/loop/kernel.h"
#include "compiler/loop/target.h"

namespace kiln {

struct MachineCode {
  std::string object;  // A relocatable ELF file whose only function is a KernelFunction.
  Expr scratch_bytes;
  // Only if listings were asked for.
  std::string llvm_ir;
  std::string assembly;
};

// The same kernel and target always give the same bytes. A fault inside LLVM ends the process.
MachineCode GenerateCode(const Kernel& kernel, const Target& target, bool listings = false);

}  // namespace kiln
