#pragma once

#include "compiler/loop/kernel.h"
#include "protocol/bundle.capnp.h"

namespace kiln {

// Counts the arithmetic and the memory traffic of a kernel that no schedule has changed.
void WriteWork(const Kernel& lowered, schema::KernelWork::Builder out);

}  // namespace kiln
