#pragma once

#include "compiler/codegen/generate.h"
#include "protocol/schema/jobs.capnp.h"

namespace kiln::compiler {

// Writes a kernel's code to `out`, together with what is needed to link and launch it: its number
// of parallel tasks, its scratch memory, and how its weights are packed.
void WriteKernel(const Kernel& kernel, const MachineCode& code,
                 schema::CompiledKernel::Builder out);

}  // namespace kiln::compiler
