// Translates a scheduled kernel to LLVM IR for a GPU.
#pragma once

#include "compiler/loop/grid.h"
#include "compiler/loop/target.h"

namespace llvm {
class Module;
}

namespace kiln::compiler {

// Adds the kernel to `module` as a GPU's entry point, with the parameters of
// protocol/bundle/kernel_abi.h. It calls libdevice's functions by name.
void EmitGpuKernel(const Kernel& kernel, const Grid& grid, const Target& target,
                   const std::string& entry, llvm::Module& module);

}  // namespace kiln::compiler
