// The instructions of NVIDIA GPUs that LLVM has intrinsics for.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <string>
#include <vector>

namespace kiln::compiler {

inline constexpr unsigned kGlobalSpace = 1;
inline constexpr unsigned kSharedSpace = 3;

// Emits a call of llvm.nvvm.NAME, bit-casting each operand to the type of its parameter. Throws an
// internal error if LLVM has no such intrinsic.
llvm::Value* CallNvvm(llvm::IRBuilder<>& b, const std::string& name,
                      std::vector<llvm::Value*> operands = {});

// Reads a special register, such as tid.x or ctaid.x, as an i64.
inline llvm::Value* ReadRegister(llvm::IRBuilder<>& b, const std::string& name) {
  return b.CreateZExt(CallNvvm(b, "read.ptx.sreg." + name), b.getInt64Ty());
}

// Emits a barrier that every thread of the block must reach.
inline void EmitBarrier(llvm::IRBuilder<>& b) {
  CallNvvm(b, "barrier.cta.sync.aligned.all", {b.getInt32(0)});
}

// Emits a butterfly shuffle, which returns `value` from the lane whose number is this lane's XOR
// `distance`. The value may have up to 64 bits. Every lane in the mask `members` must reach it.
llvm::Value* EmitButterfly(llvm::IRBuilder<>& b, llvm::Value* members, llvm::Value* value,
                           int distance);

// Allocates a variable in the entry block, from where LLVM can promote it to registers.
llvm::AllocaInst* NewVariable(llvm::IRBuilder<>& b, llvm::Type* type, const std::string& name = "");

}  // namespace kiln::compiler
