// Translates a scheduled kernel to LLVM IR for a CPU.
#pragma once

#include "compiler/loop/kernel.h"
#include "compiler/loop/target.h"

namespace llvm {
class Module;
}

namespace kiln::compiler {

// Adds the kernel to `module` as a KernelFunction, with explicit vectors and with unrolled loops
// written out. Returns the bytes of scratch memory that it needs.
Expr EmitKernel(const Kernel& kernel, const Target& target, llvm::Module& module);

}  // namespace kiln::compiler
