// Code generation for the matrix products that the threads of a GPU's block compute together.
#pragma once

#include "compiler/codegen/emit_gpu_memory.h"

namespace kiln::compiler {

// Emits a stage that uses an instruction of compiler/loop/block_product.h. The code has a barrier
// before its first use of shared memory, and one after its last.
void EmitBlockProduct(llvm::IRBuilder<>& builder, GpuMemory& memory, const Kernel& kernel,
                      const Grid& grid, const Stage& stage, const IndexEmitter& scope);

}  // namespace kiln::compiler
