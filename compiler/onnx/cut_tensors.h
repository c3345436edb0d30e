#pragma once

#include <string>
#include <string_view>

namespace kiln {

// The external-data keys that stand for bytes of the model file itself.
inline constexpr std::string_view kOwnOffsetKey = "kiln.offset";
inline constexpr std::string_view kOwnLengthKey = "kiln.length";

// Copies a serialised ModelProto, replacing the bytes of each tensor by their place in `model`.
// It reads only field headers, so it never touches a weight's pages. Throws an invalid-input error
// if the file is cut short or is not a protocol buffer.
std::string CutTensors(std::string_view model);

}  // namespace kiln
