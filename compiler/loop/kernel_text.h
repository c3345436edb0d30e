// The text form of the loop IR. docs/ir.md has an example.
#pragma once

#include <string>
#include <string_view>

#include "compiler/loop/kernel.h"

namespace kiln::compiler {

std::string PrintKernel(const Kernel& kernel);

// Parses a kernel and verifies it. Throws an invalid-input error if either step fails.
Kernel ParseKernel(std::string_view text);

}  // namespace kiln::compiler
