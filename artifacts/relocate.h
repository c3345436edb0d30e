#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kiln {

struct PlacedCode {
  uint64_t entry = 0;
  uint64_t bytes = 0;
};

// Appends the code and constants of an x86-64 or AArch64 ELF object with one function to `image`,
// which can then run at any multiple of 4,096. The object may refer to nothing outside itself.
// Throws an internal error otherwise.
PlacedCode AppendObject(std::string_view object, std::string& image);

}  // namespace kiln
