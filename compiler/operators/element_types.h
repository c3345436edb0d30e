// ONNX's element types, including the packed ones of 8 bits and fewer that the IR lacks. A value of
// a packed type is held decoded, in a wider type that represents it exactly.
#pragma once

#include <cstdint>
#include <string_view>

#include "compiler/ir/builder.h"

namespace kiln::compiler {

// Converts one of ONNX's data type numbers. Throws an unsupported error that names the type if the
// IR lacks it, and an invalid-input error if the number is not a type.
ElementType ElementTypeOf(int64_t onnx_type);

struct PackedType {
  // Which bit patterns of a float are not numbers.
  enum class Specials : uint8_t { kNone, kIeee, kAllOnes, kNegativeZero };

  int number;  // ONNX's.
  std::string_view name;
  int bits;
  ElementType holder;
  int mantissa_bits = 0;
  int exponent_bias = 0;
  Specials specials = Specials::kNone;
};

// Returns the packed type with this ONNX number, or null.
const PackedType* PackedTypeOf(int64_t onnx_type);

// Returns the bytes that `count` elements take.
inline int64_t PackedBytes(const PackedType& type, int64_t count) {
  return (count * type.bits + 7) / 8;
}

// Splits each uint8 of `bytes` into fields of `bits` bits, lowest first, along the last axis.
Value UnpackBits(Builder& b, Value bytes, int bits);
// Decodes a vector of bytes into a tensor of `shape`.
Value Decode(Builder& b, Value bytes, const PackedType& type, const Exprs& shape);
// Rounds a float32 to the nearest value of `type`, and returns it in the type's holder. A value
// that is too large saturates or, without `saturate`, wraps around or becomes an infinity or a NaN.
Value RoundTo(Builder& b, Value x, const PackedType& type, bool saturate);
// Returns the entries of the vector `table` at `indices`, which must all be in range.
Value LookUp(Builder& b, Value table, Value indices);

}  // namespace kiln::compiler
