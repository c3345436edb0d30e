// Recognises the kernels that have no real schedule on a CPU, so that they can be reported. Kernels
// with too little work to matter are left out.
#pragma once

#include "compiler/loop/kernel.h"

namespace kiln::compiler {

// Returns whether any of the unscheduled `stages` is a product that would be much faster in tiles,
// because both its operands are read many times.
bool DeservesTiles(const Kernel& kernel, const std::vector<std::string>& stages);

// Returns whether a scheduled kernel has a stage that runs long loops one element at a time.
bool HasLongScalarLoops(const Kernel& kernel);

}  // namespace kiln::compiler
