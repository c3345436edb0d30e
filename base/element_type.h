#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <ostream>
#include <string_view>

namespace kiln {

// The type of a tensor's elements. The numbers are those of ONNX, and bundles and the C API use
// them too.
enum class ElementType : uint8_t {
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBFloat16 = 16,
};

enum class NumberKind : uint8_t { kFloat, kSigned, kUnsigned, kBool };

struct ElementInfo {
  ElementType type;
  std::string_view name;
  int bytes;
  NumberKind kind;
};

inline constexpr std::array<ElementInfo, 13> kElementTypes = {{
    {ElementType::kFloat32, "float32", 4, NumberKind::kFloat},
    {ElementType::kInt64, "int64", 8, NumberKind::kSigned},
    {ElementType::kBool, "bool", 1, NumberKind::kBool},
    {ElementType::kFloat16, "float16", 2, NumberKind::kFloat},
    {ElementType::kBFloat16, "bfloat16", 2, NumberKind::kFloat},
    {ElementType::kFloat64, "float64", 8, NumberKind::kFloat},
    {ElementType::kInt8, "int8", 1, NumberKind::kSigned},
    {ElementType::kInt16, "int16", 2, NumberKind::kSigned},
    {ElementType::kInt32, "int32", 4, NumberKind::kSigned},
    {ElementType::kUint8, "uint8", 1, NumberKind::kUnsigned},
    {ElementType::kUint16, "uint16", 2, NumberKind::kUnsigned},
    {ElementType::kUint32, "uint32", 4, NumberKind::kUnsigned},
    {ElementType::kUint64, "uint64", 8, NumberKind::kUnsigned},
}};

// Returns the type with this ONNX number, or nothing if Kiln does not support it.
constexpr std::optional<ElementType> ElementTypeNumbered(int64_t number) {
  for (const ElementInfo& info : kElementTypes) {
    if (static_cast<int64_t>(info.type) == number) return info.type;
  }
  return std::nullopt;
}

// The position of each type in kElementTypes, by the type's number.
inline constexpr auto kElementPositions = [] {
  std::array<uint8_t, static_cast<size_t>(ElementType::kBFloat16) + 1> positions = {};
  for (size_t i = 0; i < kElementTypes.size(); ++i)
    positions[static_cast<size_t>(kElementTypes[i].type)] = static_cast<uint8_t>(i);
  return positions;
}();

constexpr const ElementInfo& InfoOf(ElementType type) {
  return kElementTypes[kElementPositions[static_cast<size_t>(type)]];
}

constexpr int BytesOf(ElementType type) { return InfoOf(type).bytes; }
constexpr bool IsFloat(ElementType type) { return InfoOf(type).kind == NumberKind::kFloat; }
constexpr bool IsSigned(ElementType type) { return InfoOf(type).kind == NumberKind::kSigned; }
constexpr bool IsInteger(ElementType type) { return !IsFloat(type) && type != ElementType::kBool; }
constexpr bool IsHalf(ElementType type) { return IsFloat(type) && BytesOf(type) == 2; }

inline std::ostream& operator<<(std::ostream& out, ElementType type) {
  return out << InfoOf(type).name;
}

}  // namespace kiln
