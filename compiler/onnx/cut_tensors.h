#pragma once

#include <string>
#include <string_view>

namespace kiln::compiler {

// The external-data keys that give the offset and length of a tensor's data within the model file
// itself.
inline constexpr std::string_view kOwnOffsetKey = "kiln.offset";
inline constexpr std::string_view kOwnLengthKey = "kiln.length";

// Returns a copy of a serialised ModelProto in which the raw, float or double data of each tensor
// is replaced by its offset and length in `model`. That data is skipped and not read, so its pages
// are not touched. Throws an invalid-input error if the file is truncated or is not a protocol
// buffer.
std::string CutTensors(std::string_view model);

}  // namespace kiln::compiler
