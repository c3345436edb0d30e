// The CPU instruction "transpose". It replaces a whole stage that copies a square tile into a local
// buffer. The tile's rows are loaded as vectors along the stage's first loop, shuffled in
// registers, and stored as vectors along its second.
#pragma once

#include <string_view>

#include "compiler/loop/kernel.h"

namespace kiln::compiler {

inline constexpr std::string_view kTransposeInstruction = "transpose";

// Returns whether the stage is such a copy, and its side is a power of two from 2 to 16.
bool CanTranspose(const Kernel& kernel, const Stage& stage);

}  // namespace kiln::compiler
