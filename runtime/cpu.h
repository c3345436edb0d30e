#pragma once

#include "protocol/bundle.capnp.h"
#include "protocol/kernel_abi.h"

namespace kiln {

// Throws an unsupported error that names each feature of `target` that this CPU lacks.
void RequireCpuFor(schema::Target::Reader target);

// How many CPUs this process may run on.
int UsableCpus();

// What kernels need of the process that runs them.
const KernelContext& HostContext();

}  // namespace kiln
