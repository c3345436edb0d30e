#pragma once

#include <gtest/gtest.h>

#include <random>

#include "compiler/reference/indexing.h"
#include "tests/support/harness.h"

namespace kiln::tests {

// A fixture for tests whose data are small integers. Every type holds them exactly, and their sums
// are exact in any order.
class SmallIntegers : public testing::Test {
 protected:
  using Shape = std::vector<int64_t>;

  // Returns a random tensor. Floats are integers from -7 to 7, and bytes cover their whole range.
  compiler::Tensor Random(ElementType type, const Shape& shape) {
    std::vector<int64_t> values(compiler::CountElements(shape));
    for (int64_t& value : values)
      value = IsFloat(type) ? static_cast<int64_t>(random_() % 15) - 7 : random_() % 256;
    return IsFloat(type) ? Floats(shape, {values.begin(), values.end()}, type)
                         : Integers(shape, values, type);
  }

  // Returns the declaration of a tensor in ONNX's text syntax.
  static std::string Declared(ElementType type, const Shape& shape, const std::string& name) {
    return Cat(type == ElementType::kFloat32 ? "float" : Cat(type),
               shape.empty() ? "" : "[" + Join(shape) + "]", " ", name);
  }

  // Returns the declaration of a weight with random values.
  std::string Weight(ElementType type, const Shape& shape, const std::string& name) {
    std::vector<std::string> values;
    for (const compiler::Element value : Random(type, shape).data)
      values.push_back(compiler::ElementText(type, value));
    return Cat(Declared(type, shape, name), " = {", Join(values), "}");
  }

  std::mt19937_64 random_{1};
};

}  // namespace kiln::tests
