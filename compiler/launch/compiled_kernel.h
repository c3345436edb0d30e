#pragma once

#include "compiler/codegen/generate.h"
#include "protocol/jobs.capnp.h"

namespace kiln {

// Writes a kernel's code with what linking and launching it take: its parallel range, its scratch
// memory and how its weights are packed.
void WriteKernel(const Kernel& kernel, const MachineCode& code,
                 schema::CompiledKernel::Builder out);

}  // namespace kiln
