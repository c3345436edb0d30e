#pragma once

#include "compiler/codegen/emit_gpu_memory.h"

namespace kiln {

// Emits a stage that has an instruction of compiler/loop/block_product.h. It has a barrier before
// its first use of shared memory, and one after its last.
void EmitBlockProduct(llvm::IRBuilder<>& builder, GpuMemory& memory, const Kernel& kernel,
                      const Grid& grid, const Stage& stage, const IndexEmitter& scope);

}  // namespace kiln
