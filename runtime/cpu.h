#pragma once

#include "protocol/bundle/bundle.capnp.h"
#include "protocol/bundle/kernel_abi.h"

namespace kiln::runtime {

// Throws an unsupported error that names each feature of `target` that this CPU lacks.
void RequireCpuFor(schema::Target::Reader target);

// Returns the context that CPU kernels are called with: the zero bytes and the math functions.
const protocol::KernelContext& HostContext();

}  // namespace kiln::runtime
