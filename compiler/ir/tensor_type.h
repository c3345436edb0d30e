#pragma once

#include <cstdint>
#include <vector>

#include "base/element_type.h"
#include "compiler/ir/expr.h"
#include "compiler/ir/scanner.h"

namespace kiln::compiler {

inline constexpr size_t kMaxRank = 32;
inline constexpr int64_t kMaxElements = int64_t{1} << 40;

// The order of a tensor's elements in memory.
struct Layout {
  // The axes from outermost to innermost. Empty means in order.
  std::vector<int> order;
  // If `block` is above 1, this axis is stored in blocks of that many elements, and the position
  // within the block is innermost of all. The last block is padded.
  int blocked_axis = 0;
  int64_t block = 1;

  // If `whole` is above 0, the tensor is a part of a larger one, which has that extent along
  // `part_axis`. The part starts there at `start`. Only a kernel's result can be such a part.
  int part_axis = 0;
  int64_t start = 0;
  int64_t whole = 0;

  bool is_plain() const { return order.empty() && block == 1 && whole == 0; }
  friend bool operator==(const Layout&, const Layout&) = default;
};

// The element type, shape and memory layout of a value. Dimensions may be symbolic.
struct TensorType {
  ElementType element = ElementType::kFloat32;
  Exprs shape;
  Layout layout;

  int rank() const { return static_cast<int>(shape.size()); }
  Expr elements() const { return Product(shape); }
  // Returns the size in memory, including the padding of a blocked layout.
  Expr bytes() const;
  // Returns the offset in memory of the element at `index`, counted in elements.
  Expr Offset(const Exprs& index) const;
  // The axes from outermost to innermost.
  std::vector<int> AxisOrder() const;
  // Returns this type with its axes stored in `order`. If that order moves only axes of extent 1,
  // the result has the plain layout.
  TensorType WithOrder(const std::vector<int>& order) const;
  TensorType Plain() const { return {element, shape, {}}; }

  // Throws an invalid-input error if the shape or the layout is impossible or past a limit.
  void Check() const;

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

// Prints a type as float32[1, 64, 7, 7]{0, 2, 3, 1} or, with a blocked layout, as float32[1, 64, 7,
// 7]{0, 1/16, 2, 3}. The axis of a part is written as 1@start:whole.
// ParseTensorType reads the same form.
std::ostream& operator<<(std::ostream& out, const TensorType& type);
TensorType ParseTensorType(Scanner& in);

bool IsPermutation(const std::vector<int64_t>& axes, size_t rank);

}  // namespace kiln::compiler
