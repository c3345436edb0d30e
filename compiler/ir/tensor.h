// Tensors whose values the compiler holds: literals, and the reference evaluator's data.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/element_type.h"
#include "compiler/ir/scanner.h"

namespace kiln::compiler {

// One value of any element type: `real` for floats, and `integer` for the rest. A uint64 is stored
// as the int64 with the same bits.
union Element {
  double real;
  int64_t integer;
};

// These convert a number to a value of `type`. Floats round to nearest, and integers wrap. A real
// becomes an integer by truncation, saturating at the type's limits, and NaN becomes zero.
Element FromReal(ElementType type, double value);
Element FromInteger(ElementType type, int64_t value);
double ToReal(ElementType type, Element value);
// These return the least and the greatest value of a type, which for floats are the infinities.
Element Lowest(ElementType type);
Element Highest(ElementType type);

// Returns text that ParseElement reads back as the same value.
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

}  // namespace kiln::compiler
