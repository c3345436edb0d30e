// The routines that protocol/bundle/routines.h describes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/element_type.h"
#include "protocol/bundle/kernel_abi.h"

namespace kiln::runtime {

// The parameters of a KernelFunction.
struct RoutineCall {
  void* const* buffers;
  const int64_t* arguments;
  void* scratch;
  int64_t begin;
  int64_t end;

  template <typename T>
  T* buffer(int position) const {
    return static_cast<T*>(buffers[position]);
  }
};

void SortRows(const RoutineCall& call);
void ScanRows(const RoutineCall& call);
void CompactMask(const RoutineCall& call);
void SuppressBoxes(const RoutineCall& call);
void ListBoxes(const RoutineCall& call);
void WalkForest(const RoutineCall& call);
void TransformFourier(const RoutineCall& call);

// Calls `visit` with a zero of the C++ type that holds the elements of the type with this number.
template <typename Visit>
void WithElementType(int64_t number, const Visit& visit) {
  switch (static_cast<ElementType>(number)) {
    case ElementType::kFloat32:
      return visit(float{});
    case ElementType::kFloat64:
      return visit(double{});
    case ElementType::kInt8:
      return visit(int8_t{});
    case ElementType::kInt16:
      return visit(int16_t{});
    case ElementType::kInt32:
      return visit(int32_t{});
    case ElementType::kInt64:
      return visit(int64_t{});
    case ElementType::kUint16:
      return visit(uint16_t{});
    case ElementType::kUint32:
      return visit(uint32_t{});
    case ElementType::kUint64:
      return visit(uint64_t{});
    default:
      return visit(uint8_t{});
  }
}

// Like WithElementType, for routines that take only floats.
template <typename Visit>
void WithFloatType(int64_t number, const Visit& visit) {
  static_cast<ElementType>(number) == ElementType::kFloat64 ? visit(double{}) : visit(float{});
}

// A vector of 16 bytes, which every target has, and the result of comparing two of them.
template <typename T>
struct Simd {
  using Vector [[gnu::vector_size(16), gnu::aligned(1), gnu::may_alias]] = T;
  static constexpr int kLanes = 16 / sizeof(T);

  static Vector Load(const T* address) { return *reinterpret_cast<const Vector*>(address); }
  static void Store(T* address, Vector value) { *reinterpret_cast<Vector*>(address) = value; }
};

template <typename Mask>
bool AnyLane(Mask mask) {
  const auto halves = __builtin_bit_cast(Simd<uint64_t>::Vector, mask);
  return (halves[0] | halves[1]) != 0;
}

}  // namespace kiln::runtime
