#include "protocol/checkpoint/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace kiln::protocol {
namespace {

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

// Writes `convert` of each `From` in `bytes` to `out`.
template <typename From, typename Convert>
void Map(std::string_view bytes, void* out, const Convert& convert) {
  for (size_t i = 0; i < bytes.size() / sizeof(From); ++i) {
    From value;
    std::memcpy(&value, bytes.data() + i * sizeof(From), sizeof(From));
    const auto result = convert(value);
    std::memcpy(static_cast<char*>(out) + i * sizeof(result), &result, sizeof(result));
  }
}

// Without F16C a conversion is a call into the compiler's library, so each is made only once.
const std::vector<float>& AllHalves() {
  static const std::vector<float> table = [] {
    std::vector<float> floats(size_t{1} << 16);
    for (size_t i = 0; i < floats.size(); ++i)
      floats[i] = std::bit_cast<Half>(static_cast<uint16_t>(i));
    return floats;
  }();
  return table;
}

void Widen(ElementType type, std::string_view bytes, float* out) {
  using enum ElementType;
  const auto widened = [](auto x) { return static_cast<float>(x); };
  if (type == kFloat32) Map<float>(bytes, out, widened);
  if (type == kFloat64) Map<double>(bytes, out, widened);
  if (type == kInt8) Map<int8_t>(bytes, out, widened);
  if (type == kUint8) Map<uint8_t>(bytes, out, widened);
  if (type == kBFloat16) Map<uint16_t>(bytes, out, [](uint32_t x) { return x << 16; });
  if (type == kFloat16)
    Map<uint16_t>(bytes, out, [&all = AllHalves()](uint16_t x) { return all[x]; });
}

uint16_t BFloat16Of(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

// A tile is narrow, because rows that are a power of two apart compete for the ways of the cache.
template <typename Element>
void TransposeInto(std::string_view from, int64_t rows, char* to) {
  constexpr int64_t kHeight = 128;
  constexpr int64_t kWidth = 4;
  constexpr int64_t kBytes = sizeof(Element);
  const int64_t columns = std::ssize(from) / kBytes / rows;
  for (int64_t top = 0; top < rows; top += kHeight) {
    for (int64_t left = 0; left < columns; left += kWidth) {
      for (int64_t row = top; row < std::min(top + kHeight, rows); ++row) {
        for (int64_t column = left; column < std::min(left + kWidth, columns); ++column)
          std::memcpy(to + (column * rows + row) * kBytes, &from[(row * columns + column) * kBytes],
                      kBytes);
      }
    }
  }
}

}  // namespace

std::vector<float> FloatsOf(ElementType type, std::string_view bytes) {
  std::vector<float> floats(bytes.size() / BytesOf(type));
  Widen(type, bytes, floats.data());
  return floats;
}

float NumberAt(ElementType type, std::string_view bytes, int64_t index) {
  float number = 0;
  Widen(type, bytes.substr(index * BytesOf(type), BytesOf(type)), &number);
  return number;
}

std::string BytesOfFloats(ElementType type, std::span<const float> floats) {
  const std::string_view from(reinterpret_cast<const char*>(floats.data()), floats.size_bytes());
  if (type == ElementType::kFloat32) return std::string(from);
  std::string bytes(floats.size() * BytesOf(type), '\0');
  if (type == ElementType::kFloat16) {
    Map<float>(from, bytes.data(), [](float x) { return std::bit_cast<uint16_t>(Half(x)); });
  } else if (type == ElementType::kBFloat16) {
    Map<float>(from, bytes.data(), BFloat16Of);
  } else {
    Map<float>(from, bytes.data(), [](double x) { return x; });
  }
  return bytes;
}

std::string Converted(std::string_view bytes, ElementType from, ElementType to) {
  return from == to ? std::string(bytes) : BytesOfFloats(to, FloatsOf(from, bytes));
}

std::string_view Transposed(std::string_view bytes, ElementType type, int64_t rows,
                            std::string& room) {
  const int size = BytesOf(type);
  if (bytes.empty()) return bytes;
  if (room.size() < bytes.size()) room.resize(bytes.size());
  const auto transpose = size == 1   ? TransposeInto<uint8_t>
                         : size == 2 ? TransposeInto<uint16_t>
                         : size == 4 ? TransposeInto<uint32_t>
                                     : TransposeInto<uint64_t>;
  transpose(bytes, rows, room.data());
  return {room.data(), bytes.size()};
}

}  // namespace kiln::protocol
