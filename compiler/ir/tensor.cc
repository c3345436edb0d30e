#include "compiler/ir/tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

namespace kiln::compiler {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double RoundToBFloat16(double value) {
  if (std::isnan(value)) return value;
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::bit_cast<float>((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000);
}

Element FromBits(ElementType type, uint64_t bits) {
  switch (type) {
    case ElementType::kFloat32:
      return {.real = std::bit_cast<float>(static_cast<uint32_t>(bits))};
    case ElementType::kFloat64:
      return {.real = std::bit_cast<double>(bits)};
    case ElementType::kFloat16:
      return {.real = static_cast<double>(std::bit_cast<_Float16>(static_cast<uint16_t>(bits)))};
    case ElementType::kBFloat16:
      return {.real = std::bit_cast<float>(static_cast<uint32_t>(bits << 16))};
    default:
      return FromInteger(type, static_cast<int64_t>(bits));
  }
}

uint64_t ToBits(ElementType type, Element value) {
  switch (type) {
    case ElementType::kFloat32:
      return std::bit_cast<uint32_t>(static_cast<float>(value.real));
    case ElementType::kFloat16:
      return std::bit_cast<uint16_t>(static_cast<_Float16>(value.real));
    case ElementType::kBFloat16:
      return std::bit_cast<uint32_t>(static_cast<float>(value.real)) >> 16;
    default:
      return std::bit_cast<uint64_t>(value);
  }
}

}  // namespace

Element FromReal(ElementType type, double value) {
  switch (type) {
    case ElementType::kFloat32:
      return {.real = static_cast<float>(value)};
    case ElementType::kFloat64:
      return {.real = value};
    case ElementType::kFloat16:
      return {.real = static_cast<double>(static_cast<_Float16>(static_cast<float>(value)))};
    case ElementType::kBFloat16:
      return {.real = RoundToBFloat16(value)};
    case ElementType::kBool:
      return {.integer = value != 0 ? 1 : 0};
    default:
      if (std::isnan(value)) return {.integer = 0};
      if (value <= ToReal(type, Lowest(type))) return Lowest(type);
      if (value >= ToReal(type, Highest(type))) return Highest(type);
      return {.integer = IsSigned(type) ? static_cast<int64_t>(value)
                                        : static_cast<int64_t>(static_cast<uint64_t>(value))};
  }
}

Element FromInteger(ElementType type, int64_t value) {
  if (type == ElementType::kFloat32) return {.real = static_cast<float>(value)};
  if (IsFloat(type) || type == ElementType::kBool)
    return FromReal(type, static_cast<double>(value));
  const int unused = 64 - 8 * BytesOf(type);
  const uint64_t top = static_cast<uint64_t>(value) << unused;
  return {.integer = IsSigned(type) ? static_cast<int64_t>(top) >> unused
                                    : static_cast<int64_t>(top >> unused)};
}

double ToReal(ElementType type, Element value) {
  if (IsFloat(type)) return value.real;
  return IsSigned(type) ? static_cast<double>(value.integer)
                        : static_cast<double>(static_cast<uint64_t>(value.integer));
}

Element Lowest(ElementType type) {
  if (IsFloat(type)) return {.real = -kInfinity};
  return {.integer = IsSigned(type) ? int64_t{-1} << (8 * BytesOf(type) - 1) : 0};
}

Element Highest(ElementType type) {
  return IsFloat(type) ? Element{.real = kInfinity} : FromInteger(type, ~Lowest(type).integer);
}

std::string ElementText(ElementType type, Element value) {
  if (!IsFloat(type)) return std::to_string(value.integer);
  std::array<char, 32> text{};
  const auto end = type == ElementType::kFloat64
                       ? std::to_chars(text.begin(), text.end(), value.real)
                       : std::to_chars(text.begin(), text.end(), static_cast<float>(value.real));
  return {text.data(), end.ptr};
}

Element ParseElement(ElementType type, Scanner& in) {
  if (!IsFloat(type)) return FromInteger(type, in.Integer());
  const std::string_view text = in.Number();
  const auto read = [&](auto value) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end()) throw in.Fail(Cat(text, " is not a ", type));
    return FromReal(type, value);
  };
  return type == ElementType::kFloat64 ? read(0.0) : read(0.0F);
}

int64_t CountElements(const std::vector<int64_t>& shape) {
  return Product(Exprs(shape.begin(), shape.end())).value();
}

Tensor Tensor::Zeros(ElementType type, std::vector<int64_t> shape) {
  const int64_t count = CountElements(shape);
  return {type, std::move(shape), std::vector<Element>(count, Element{.integer = 0})};
}

Tensor Tensor::FromBytes(ElementType type, std::vector<int64_t> shape, std::string_view bytes) {
  const size_t width = BytesOf(type);
  Require(bytes.size() == CountElements(shape) * width, "a ", type, " tensor of shape [",
          Join(shape), "] cannot have ", bytes.size(), " bytes");
  Tensor tensor = Zeros(type, std::move(shape));
  for (size_t i = 0; i < tensor.data.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * width], width);
    tensor.data[i] = FromBits(type, bits);
  }
  return tensor;
}

std::string Tensor::Bytes() const {
  const size_t width = BytesOf(type);
  std::string bytes(data.size() * width, '\0');
  for (size_t i = 0; i < data.size(); ++i) {
    const uint64_t bits = ToBits(type, data[i]);
    std::memcpy(&bytes[i * width], &bits, width);
  }
  return bytes;
}

}  // namespace kiln::compiler
