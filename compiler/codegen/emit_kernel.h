// Translates a scheduled kernel to LLVM IR for a CPU.
#pragma once

#include "compiler/codegen/emit_index.h"
#include "compiler/loop/kernel.h"
#include "compiler/loop/target.h"

namespace kiln::compiler {

// The parameters of a KernelFunction, in order.
enum KernelArgument : uint8_t { kBuffers, kDimensions, kScratch, kBegin, kEnd, kContext };

// Adds an empty KernelFunction to `module`.
llvm::Function* DeclareKernel(const Target& target, llvm::Module& module);
// Emits loads of the kernel's dimensions, and returns the scope that has them.
IndexEmitter SymbolScope(llvm::IRBuilder<>& b, const Kernel& kernel);

// Adds the kernel to `module` as a KernelFunction, with explicit vectors and with unrolled loops
// written out. Returns the bytes of scratch memory that it needs.
Expr EmitKernel(const Kernel& kernel, const Target& target, llvm::Module& module);

}  // namespace kiln::compiler
