#include "compiler/ir/strassen.h"

#include <algorithm>
#include <cstring>

namespace kiln::compiler {

void VerifyStrassenWeights(const Node& node) {
  const Exprs& shape = node.type().shape;
  const Exprs& strides = node.exprs("strides");
  Require(node.type().element == ElementType::kFloat32 && shape.size() == 3 &&
              shape[0] == kStrassenProducts && strides.size() == 2 && strides[0].value() > 0 &&
              strides[1].value() > 0 &&
              ((2 * shape[1] - 1) * strides[0] + (2 * shape[2] - 1) * strides[1]).value() <
                  node.operands[0].type().elements().value(),
          "the matrix is not inside its weight");
}

void SumStrassenWeights(const Node& node, std::string_view bytes, std::string& out) {
  // The source may be transposed, so this many columns are taken at a time, to use whole lines of
  // it.
  constexpr int64_t kColumnsAtOnce = 64;
  Require(std::ssize(bytes) == node.operands[0].type().bytes().value(),
          "a weight is not of its stated size");
  const int64_t depth = node.type().shape[1].value();
  const int64_t columns = node.type().shape[2].value();
  const std::vector<int64_t> strides = node.integers("strides");
  out.resize(4 * kStrassenProducts * depth * columns);
  using Run = std::array<float, kColumnsAtOnce>;
  for (int64_t first = 0; first < columns; first += kColumnsAtOnce) {
    const int64_t count = std::min(kColumnsAtOnce, columns - first);
    std::array<Run, 4> blocks = {};
    for (int64_t step = 0; step < depth; ++step) {
      for (int64_t block = 0; block < 4; ++block) {
        const char* from = bytes.data() + 4 * ((block / 2 * depth + step) * strides[0] +
                                               (block % 2 * columns + first) * strides[1]);
        for (int64_t k = 0; k < count; ++k)
          std::memcpy(&blocks[block][k], from + 4 * k * strides[1], 4);
      }
      for (int64_t product = 0; product < kStrassenProducts; ++product) {
        Run sum = {};
        for (int64_t block = 0; block < 4; ++block) {
          const auto sign = static_cast<float>(kStrassenRight[product][block]);
          if (sign == 0) continue;
          for (int64_t k = 0; k < kColumnsAtOnce; ++k) sum[k] += sign * blocks[block][k];
        }
        std::memcpy(&out[4 * ((product * depth + step) * columns + first)], sum.data(), 4 * count);
      }
    }
  }
}

}  // namespace kiln::compiler
