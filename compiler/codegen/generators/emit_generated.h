// The kernels that are not lowered to the loop IR, because a generator writes their code: attention
// and packed products.
#pragma once

#include "compiler/loop/kernel.h"
#include "compiler/loop/target.h"

namespace llvm {
class Module;
}

namespace kiln::compiler {

// Like EmitKernel, for a kernel that is a call of a generator.
Expr EmitGenerated(const Kernel& kernel, const Target& target, llvm::Module& module);

}  // namespace kiln::compiler
