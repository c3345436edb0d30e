#pragma once

// Converts and rearranges the bytes of tensors, which need not be aligned.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/element_type.h"

namespace kiln::protocol {

// In these two, `type` must be a type of floats. Numbers are rounded to the nearest.
std::vector<float> FloatsOf(ElementType type, std::string_view bytes);
std::string BytesOfFloats(ElementType type, std::span<const float> floats);

// Returns one element of a tensor of floats or of bytes, and 0 for any other type.
float NumberAt(ElementType type, std::string_view bytes, int64_t index);

// Returns whether Converted takes these types: they are the same, or both are floats.
inline bool IsConvertible(ElementType from, ElementType to) {
  return from == to || (IsFloat(from) && IsFloat(to));
}
std::string Converted(std::string_view bytes, ElementType from, ElementType to);

// Returns the transpose of a row-major matrix that has this many rows. It is written to the start
// of `room`, which must not hold the matrix, and which only ever grows.
std::string_view Transposed(std::string_view bytes, ElementType type, int64_t rows,
                            std::string& room);

}  // namespace kiln::protocol
