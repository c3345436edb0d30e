#pragma once

#include "compiler/loop/kernel.h"

namespace kiln {

inline constexpr int64_t kMostLanes = 64;

// Checks names, scopes, types and that each loop may run in its mode. Throws an invalid-input
// error that names the stage.
void VerifyKernel(const Kernel& kernel);

}  // namespace kiln
