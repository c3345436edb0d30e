#include "compiler/operators/element_types.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace kiln::compiler {
namespace {

using Specials = PackedType::Specials;

constexpr int kPowersOfTwoOnly = 24;  // float8e8m0 has no sign, no mantissa and no zero.
constexpr std::array kPackedTypes = {
    PackedType{17, "float8e4m3fn", 8, ElementType::kFloat32, 3, 7, Specials::kAllOnes},
    PackedType{18, "float8e4m3fnuz", 8, ElementType::kFloat32, 3, 8, Specials::kNegativeZero},
    PackedType{19, "float8e5m2", 8, ElementType::kFloat32, 2, 15, Specials::kIeee},
    PackedType{20, "float8e5m2fnuz", 8, ElementType::kFloat32, 2, 16, Specials::kNegativeZero},
    PackedType{21, "uint4", 4, ElementType::kUint8},
    PackedType{22, "int4", 4, ElementType::kInt8},
    PackedType{23, "float4e2m1", 4, ElementType::kFloat32, 1, 1},
    PackedType{kPowersOfTwoOnly, "float8e8m0", 8, ElementType::kFloat32, 0, 127,
               Specials::kAllOnes},
    PackedType{25, "uint2", 2, ElementType::kUint8},
    PackedType{26, "int2", 2, ElementType::kInt8},
};

double ValueOfCode(const PackedType& type, int code) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  if (type.number == kPowersOfTwoOnly)
    return code == 255 ? nan : std::ldexp(1, code - type.exponent_bias);
  const int sign = 1 << (type.bits - 1);
  const int unit = 1 << type.mantissa_bits;
  const int magnitude = code % sign;
  const int exponent = magnitude / unit;
  double size = std::ldexp(magnitude % unit + (exponent > 0 ? unit : 0),
                           std::max(exponent, 1) - type.exponent_bias - type.mantissa_bits);
  if (type.specials == Specials::kIeee && magnitude >= sign - unit)
    size = magnitude == sign - unit ? std::numeric_limits<double>::infinity() : nan;
  if ((type.specials == Specials::kAllOnes && magnitude == sign - 1) ||
      (type.specials == Specials::kNegativeZero && code == sign))
    return nan;
  return code >= sign ? -size : size;
}

Value ClampTo(Builder& b, Value x, double low, double high) {
  const Value raised = b.Map(Op::kMax, {x, b.Scalar(x, low)});
  return b.Map(Op::kMin, {raised, b.Scalar(x, high)});
}

// Turns fields of a packed integer type into its holder.
Value FromFields(Builder& b, Value fields, const PackedType& type) {
  if (!IsSigned(type.holder)) return fields;
  const Value x = b.Cast(fields, type.holder);
  const Value sign = b.Scalar(x, 1 << (type.bits - 1));
  return b.Sub(b.Map(Op::kXor, {x, sign}), sign);
}

Value RoundToPackedInteger(Builder& b, Value x, const PackedType& type, bool saturate) {
  const int count = 1 << type.bits;
  const int least = IsSigned(type.holder) ? -count / 2 : 0;
  const Value whole = b.Map(Op::kRound, {x});
  if (saturate) return b.Cast(ClampTo(b, whole, least, least + count - 1), type.holder);
  const Value bytes = b.Cast(b.Cast(whole, ElementType::kInt32), ElementType::kUint8);
  return FromFields(b, b.Map(Op::kAnd, {bytes, b.Scalar(bytes, count - 1)}), type);
}

}  // namespace

ElementType ElementTypeOf(int64_t onnx_type) {
  if (const std::optional<ElementType> type = ElementTypeNumbered(onnx_type)) return *type;
  if (const PackedType* packed = PackedTypeOf(onnx_type))
    throw Unsupported("the element type ", packed->name,
                      " is supported only for weights and between nodes");
  constexpr int64_t kString = 8;
  Require(onnx_type == kString || onnx_type == 14 || onnx_type == 15, onnx_type,
          " is not an element type");
  throw Unsupported(onnx_type == kString ? "strings" : "complex numbers", " are not supported");
}

const PackedType* PackedTypeOf(int64_t onnx_type) {
  const auto* found = std::ranges::find(kPackedTypes, onnx_type, &PackedType::number);
  return found == kPackedTypes.end() ? nullptr : found;
}

Value LookUp(Builder& b, Value table, Value indices) {
  return b.Make(Op::kGather, {table, b.Cast(indices, ElementType::kInt64)},
                {table.element(), indices.shape()},
                {{"index", Variables("g", 1)}, {"limits", table.shape()}, {"clamps", Expr(1)}});
}

Value UnpackBits(Builder& b, Value bytes, int bits) {
  if (bits == 8) return bytes;
  Exprs shape = bytes.shape();
  shape.emplace_back(1);
  const Value shifts = b.Cast(b.Iota({8 / bits}, Expr::Variable("i0") * bits), bytes.element());
  const Value shifted = b.Map(Op::kShiftRight, {b.Reshape(bytes, shape), shifts});
  shape.pop_back();
  shape.back() = shape.back() * (8 / bits);
  return b.Reshape(b.Map(Op::kAnd, {shifted, b.Scalar(bytes, (1 << bits) - 1)}), shape);
}

Value Decode(Builder& b, Value bytes, const PackedType& type, const Exprs& shape) {
  const Value codes =
      b.Reshape(b.Slice(UnpackBits(b, bytes, type.bits), 0, 0, Product(shape)), shape);
  if (!IsFloat(type.holder)) return FromFields(b, codes, type);
  Tensor table{type.holder, {1 << type.bits}, {}};
  for (int code = 0; code < table.shape[0]; ++code)
    table.data.push_back({.real = ValueOfCode(type, code)});
  return LookUp(b, b.Constant(std::move(table)), codes);
}

// The spacing of the values near x is x's power of two, over 2 to the number of mantissa bits.
Value RoundTo(Builder& b, Value x, const PackedType& type, bool saturate) {
  if (!IsFloat(type.holder)) return RoundToPackedInteger(b, x, type, saturate);
  if (type.number == kPowersOfTwoOnly)
    throw Unsupported("rounding to ", type.name, " is not supported");
  double largest = 0;
  for (int code = 0; code < 1 << type.bits; ++code) {
    if (std::isfinite(ValueOfCode(type, code)))
      largest = std::max(largest, ValueOfCode(type, code));
  }
  saturate |= type.specials == Specials::kNone;
  const double bound = saturate ? largest : 2 * largest;
  x = ClampTo(b, x, -bound, bound);
  const Value bits = b.Make(Op::kBitCast, {x}, {ElementType::kInt32, x.shape()});
  const Value power =
      b.Make(Op::kBitCast, {b.Map(Op::kAnd, {bits, b.Scalar(bits, 0x7F800000)})}, x.type().Plain());
  const Value normal = b.Map(Op::kMax, {power, b.Scalar(x, std::ldexp(1, 1 - type.exponent_bias))});
  const Value spacing = b.Mul(normal, b.Scalar(x, std::ldexp(1, -type.mantissa_bits)));
  const Value rounded = b.Mul(b.Map(Op::kRound, {b.Div(x, spacing)}), spacing);
  if (saturate) return rounded;
  const Value beyond = b.Mul(
      x, b.Scalar(x, type.specials == Specials::kIeee ? std::numeric_limits<double>::infinity()
                                                      : std::nan("")));
  const Value size = b.Map(Op::kAbs, {rounded});
  return b.Select(b.Less(b.Scalar(x, largest), size), beyond, rounded);
}

}  // namespace kiln::compiler
