#pragma once

#include <gtest/gtest.h>

#include <random>

#include "compiler/reference/indexing.h"
#include "tests/harness.h"

namespace kiln {

// For tests whose data are small integers, which every type holds and any order of summing keeps
// exact.
class SmallIntegers : public testing::Test {
 protected:
  using Shape = std::vector<int64_t>;

  // Bytes take all their values.
  Tensor Random(ElementType type, const Shape& shape) {
    std::vector<int64_t> values(CountElements(shape));
    for (int64_t& value : values)
      value = IsFloat(type) ? static_cast<int64_t>(random_() % 15) - 7 : random_() % 256;
    return IsFloat(type) ? Floats(shape, {values.begin(), values.end()}, type)
                         : Integers(shape, values, type);
  }

  static std::string Declared(ElementType type, const Shape& shape, const std::string& name) {
    return Cat(type == ElementType::kFloat32 ? "float" : Cat(type),
               shape.empty() ? "" : "[" + Join(shape) + "]", " ", name);
  }

  std::string Weight(ElementType type, const Shape& shape, const std::string& name) {
    std::vector<std::string> values;
    for (const Element value : Random(type, shape).data) values.push_back(ElementText(type, value));
    return Cat(Declared(type, shape, name), " = {", Join(values), "}");
  }

  std::mt19937_64 random_{1};
};

}  // namespace kiln
