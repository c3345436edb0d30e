// The text form of the loop IR. docs/ir.md has an example.
#pragma once

#include <string>
#include <string_view>

#include "compiler/loop/kernel.h"

namespace kiln {

std::string PrintKernel(const Kernel& kernel);

// Parses and verifies. Throws an invalid-input error.
Kernel ParseKernel(std::string_view text);

}  // namespace kiln
