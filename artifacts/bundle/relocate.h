#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kiln::artifacts {

struct PlacedCode {
  uint64_t entry = 0;  // The offset of the function in the image.
  uint64_t bytes = 0;  // The size of the code and the constants.
};

// Appends the code and constants of an x86-64 or AArch64 ELF object to `image`, and applies its
// relocations. The image can then run at any address that is a multiple of 4,096. The object must
// have one function. Throws an internal error if it is malformed or refers to anything outside
// itself.
PlacedCode AppendObject(std::string_view object, std::string& image);

}  // namespace kiln::artifacts
