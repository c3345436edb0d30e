// The instructions of NVIDIA GPUs that LLVM has intrinsics for.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <string>
#include <vector>

namespace kiln {

inline constexpr unsigned kGlobalSpace = 1;
inline constexpr unsigned kSharedSpace = 3;

// Calls llvm.nvvm.NAME, with each operand's bits as the type that it takes.
llvm::Value* CallNvvm(llvm::IRBuilder<>& b, const std::string& name,
                      std::vector<llvm::Value*> operands = {});

// As an i64: tid.x, ctaid.x and the like.
inline llvm::Value* ReadRegister(llvm::IRBuilder<>& b, const std::string& name) {
  return b.CreateZExt(CallNvvm(b, "read.ptx.sreg." + name), b.getInt64Ty());
}

// Every thread of the block must get here.
inline void EmitBarrier(llvm::IRBuilder<>& b) {
  CallNvvm(b, "barrier.cta.sync.aligned.all", {b.getInt32(0)});
}

// The value, of up to 64 bits, of the lane whose number differs from this one's in the bits of
// `distance`. All the lanes in `members` must get here.
llvm::Value* EmitButterfly(llvm::IRBuilder<>& b, llvm::Value* members, llvm::Value* value,
                           int distance);

// In the entry block, from where LLVM lifts it into registers.
llvm::AllocaInst* NewVariable(llvm::IRBuilder<>& b, llvm::Type* type, const std::string& name = "");

}  // namespace kiln
