// Tensors whose values the compiler holds: literals, and the reference evaluator's data.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/scanner.h"
#include "protocol/element_type.h"

namespace kiln {

// One value of any element type: `real` for floats, `integer` for the rest. A uint64 keeps its
// bits.
union Element {
  double real;
  int64_t integer;
};

// The value of `type` that a number becomes: floats round to nearest, integers wrap, and a real
// becomes an integer by truncating, saturating at the type's ends, with NaN as zero.
Element FromReal(ElementType type, double value);
Element FromInteger(ElementType type, int64_t value);
double ToReal(ElementType type, Element value);
// Infinite for floats.
Element Lowest(ElementType type);
Element Highest(ElementType type);

// Text that reads back to the same value.
std::string ElementText(ElementType type, Element value);
Element ParseElement(ElementType type, Scanner& in);

struct Tensor {
  ElementType type = ElementType::kFloat32;
  std::vector<int64_t> shape;
  std::vector<Element> data;  // Row-major.

  static Tensor Zeros(ElementType type, std::vector<int64_t> shape);
  static Tensor Scalar(ElementType type, Element value) { return {type, {}, {value}}; }
  // `bytes` is little-endian, and need not be aligned.
  static Tensor FromBytes(ElementType type, std::vector<int64_t> shape, std::string_view bytes);
  std::string Bytes() const;
};

int64_t CountElements(const std::vector<int64_t>& shape);

}  // namespace kiln
