#pragma once

#include <utility>
#include <vector>

#include "compiler/codegen/emit_index.h"
#include "compiler/codegen/memory.h"

namespace kiln::compiler {

// Exchanges one bit of the lanes' numbers with the choice between two vectors. The first result has
// the lanes of both in which that bit is clear, and the second those in which it is set.
std::pair<llvm::Value*, llvm::Value*> ExchangeLanes(llvm::IRBuilder<>& b, llvm::Value* first,
                                                    llvm::Value* second, int bit);
// Transposes as many vectors as each has lanes, which must be a power of two.
void TransposeVectors(llvm::IRBuilder<>& b, std::vector<llvm::Value*>& rows);

// Emits a stage that uses the instruction "transpose" (compiler/loop/transpose.h).
void EmitTranspose(llvm::IRBuilder<>& b, Memory& memory, const Stage& stage,
                   const IndexEmitter& scope);

}  // namespace kiln::compiler
