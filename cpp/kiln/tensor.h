#pragma once

#include <cstdint>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "kiln_runtime.h"

namespace kiln::inline v1 {

// The exception for every failure in this API. The message names the file, node or input.
class Error : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The 16-bit floats, as their bits.
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

struct ElementType {
  KilnType number;
  const char* name;  // Its name in ONNX's text format.
  size_t bytes;
};

template <typename T>
constexpr ElementType TypeOf() {
  const auto as = [](KilnType number, const char* name) {
    return ElementType{number, name, sizeof(T)};
  };
  using std::is_same_v;
  if constexpr (is_same_v<T, float>) return as(KILN_FLOAT32, "float");
  if constexpr (is_same_v<T, double>) return as(KILN_FLOAT64, "double");
  if constexpr (is_same_v<T, Float16>) return as(KILN_FLOAT16, "float16");
  if constexpr (is_same_v<T, BFloat16>) return as(KILN_BFLOAT16, "bfloat16");
  if constexpr (is_same_v<T, bool>) return as(KILN_BOOL, "bool");
  if constexpr (is_same_v<T, int8_t>) return as(KILN_INT8, "int8");
  if constexpr (is_same_v<T, int16_t>) return as(KILN_INT16, "int16");
  if constexpr (is_same_v<T, int32_t>) return as(KILN_INT32, "int32");
  if constexpr (is_same_v<T, int64_t>) return as(KILN_INT64, "int64");
  if constexpr (is_same_v<T, uint8_t>) return as(KILN_UINT8, "uint8");
  if constexpr (is_same_v<T, uint16_t>) return as(KILN_UINT16, "uint16");
  if constexpr (is_same_v<T, uint32_t>) return as(KILN_UINT32, "uint32");
  if constexpr (is_same_v<T, uint64_t>) return as(KILN_UINT64, "uint64");
  throw Error("Kiln has no such element type");
}

// A view of dense, row-major elements. It does not own them.
class Tensor {
 public:
  template <std::ranges::contiguous_range Range>
  Tensor(std::vector<int64_t> shape, const Range& elements)
      : type_(TypeOf<std::ranges::range_value_t<Range>>().number),
        shape_(std::move(shape)),
        data_(std::ranges::data(elements)) {
    if (size() != std::ranges::size(elements))
      throw Error("a tensor's shape has " + std::to_string(size()) + " elements, and " +
                  std::to_string(std::ranges::size(elements)) + " are given");
  }
  explicit Tensor(const KilnTensor& tensor)
      : type_(static_cast<KilnType>(tensor.type)),
        shape_(tensor.shape, tensor.shape + tensor.rank),
        data_(tensor.data) {}

  KilnType type() const { return type_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  const void* data() const { return data_; }

  size_t size() const {
    size_t count = 1;
    for (const int64_t extent : shape_) {
      if (extent < 0 || __builtin_mul_overflow(count, static_cast<size_t>(extent), &count))
        throw Error("a tensor cannot have the dimension " + std::to_string(extent));
    }
    return count;
  }

  // Returns the elements. Throws if their type is not T.
  template <typename T>
  std::span<const T> As() const {
    if (TypeOf<T>().number != type_)
      throw Error(std::string("the tensor's elements are not ") + TypeOf<T>().name);
    return {static_cast<const T*>(data_), size()};
  }

 private:
  KilnType type_;
  std::vector<int64_t> shape_;
  const void* data_;
};

namespace detail {

inline void Check(KilnStatus status) {
  if (status != KILN_OK) throw Error(kiln_last_error());
}

// The result points into both arguments.
inline KilnTensor ForC(const std::string& name, const Tensor& tensor) {
  return {name.c_str(), tensor.type(), tensor.shape().size(), tensor.shape().data(), tensor.data()};
}

}  // namespace detail

}  // namespace kiln::inline v1
