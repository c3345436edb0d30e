// The verifier of the loop IR.
#pragma once

#include "compiler/loop/kernel.h"

namespace kiln::compiler {

inline constexpr int64_t kMaxLanes = 64;  // The most iterations that a vector loop may have.

// Checks names, scopes, types and that each loop may run in its mode. Throws an invalid-input error
// for the first violation, naming the stage if it is in one.
void VerifyKernel(const Kernel& kernel);

}  // namespace kiln::compiler
