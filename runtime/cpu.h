#pragma once

#include <string>
#include <vector>

#include "protocol/bundle/bundle.capnp.h"
#include "protocol/bundle/kernel_abi.h"

namespace kiln::runtime {

// Returns the features of `target` that this CPU lacks.
std::vector<std::string> MissingFeatures(schema::Target::Reader target);
// Throws an unsupported error that names them, if there are any.
void RequireCpuFor(schema::Target::Reader target);

// Returns the context that CPU kernels are called with: the zero bytes and the math functions.
const protocol::KernelContext& HostContext();

}  // namespace kiln::runtime
