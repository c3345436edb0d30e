#pragma once

#include <string>
#include <vector>

#include "base/element_type.h"

namespace kiln::runtime {

// A dense, row-major tensor in memory that someone else owns.
struct TensorView {
  std::string name;
  ElementType type = ElementType::kFloat32;
  std::vector<int64_t> shape;
  const void* data = nullptr;

  friend bool operator==(const TensorView&, const TensorView&) = default;
};

inline std::string_view BytesOf(const TensorView& view) {
  size_t bytes = BytesOf(view.type);
  for (const int64_t extent : view.shape) bytes *= extent;
  return {static_cast<const char*>(view.data), bytes};
}

}  // namespace kiln::runtime
