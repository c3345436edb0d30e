#pragma once

#include "compiler/codegen/emit_index.h"
#include "compiler/codegen/memory.h"

namespace kiln::compiler {

// Emits a stage that uses the instruction "transpose" (compiler/loop/transpose.h).
void EmitTranspose(llvm::IRBuilder<>& b, Memory& memory, const Stage& stage,
                   const IndexEmitter& scope);

}  // namespace kiln::compiler
