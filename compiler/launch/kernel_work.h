#pragma once

#include "compiler/loop/kernel.h"
#include "compiler/loop/target.h"
#include "protocol/bundle/bundle.capnp.h"

namespace kiln::compiler {

// Counts a kernel's arithmetic operations and bytes of memory traffic, and writes them to `out`.
// `lowered` must be the kernel as it is before any schedule is applied.
// Its instructions are counted in `scheduled`.
void WriteWork(const Kernel& lowered, const Kernel& scheduled, const Target& target,
               schema::KernelWork::Builder out);

}  // namespace kiln::compiler
