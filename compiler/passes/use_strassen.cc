#include "compiler/passes/use_strassen.h"

#include <optional>

#include "compiler/ir/ranges.h"
#include "compiler/ir/weight_transforms.h"
#include "compiler/passes/access.h"
#include "compiler/passes/products.h"
#include "compiler/passes/rewrite.h"

namespace kiln::compiler {
namespace {

// The weights become 7/4 as large, which fewer rows than this would have to wait for.
constexpr int64_t kLeastStrassenRows = 48;
// The products that are saved must outweigh the sums of the operand and of the result. They do once
// depth * columns / (depth + columns) is this large.
constexpr int64_t kLeastStrassenSide = 256;

struct WeightMatrixView {
  Value weight;
  Exprs strides;  // Of the depth and of the columns.
};

// Returns the weight of a large product of rows with one matrix, or nothing for any other node.
std::optional<WeightMatrixView> LargeMatrixOf(const Node& node) {
  if (node.op != Op::kContract || node.type().element != ElementType::kFloat32 ||
      node.operands[0].element() != ElementType::kFloat32 || node.exprs("extents").size() != 1 ||
      node.type().rank() < 2)
    return std::nullopt;
  const Expr& depth = node.exprs("extents")[0];
  const Expr& columns = node.type().shape.back();
  Exprs shape = node.type().shape;
  shape.back() = depth;
  Ranges ranges("i", node.type().shape);
  ranges.Declare("r0", depth);
  Exprs index = Variables("i", shape.size());
  const Expr column = std::exchange(index.back(), Expr::Variable("r0"));
  const int64_t rows = FewestElements(std::span(shape).first(shape.size() - 1));
  if (!depth.is_constant() || !columns.is_constant() || depth.value() % 2 != 0 ||
      columns.value() % 2 != 0 || rows < kLeastStrassenRows ||
      ProveAtMost(depth * columns, (depth + columns) * kLeastStrassenSide - 1) ||
      node.operands[0].shape() != shape ||
      ranges.Simplify(node.exprs("left")) != ranges.Simplify(index))
    return std::nullopt;

  Access access{node.operands[1], ranges.Simplify(node.exprs("right"))};
  if (!access.IsWithin(ranges)) return std::nullopt;
  access = access.OfStorage(ranges);
  const Expr offset = ranges.Simplify(access.value.type().Offset(access.index));
  Exprs strides(2);
  if (access.value.op() != Op::kWeight || access.value.element() != ElementType::kFloat32 ||
      !IsLinearIn(offset, "r0", strides.data()) ||
      !IsLinearIn(offset, column.ToString(), &strides[1]) ||
      offset != strides[0] * index.back() + strides[1] * column ||
      !std::ranges::all_of(
          strides, [](const Expr& stride) { return stride.is_constant() && stride.value() > 0; }))
    return std::nullopt;
  return WeightMatrixView{access.value, strides};
}

// Returns the sum of the terms with these signs, of which at least one is positive.
Value SignedSum(const std::vector<std::pair<int, Value>>& terms, Builder& b) {
  Value sum;
  for (const auto& [sign, term] : terms) {
    if (sign > 0) sum = sum ? b.Add(sum, term) : term;
  }
  for (const auto& [sign, term] : terms) {
    if (sign < 0) sum = b.Sub(sum, term);
  }
  return sum;
}

// The even rows are the top blocks and the odd rows the bottom ones, so that no index divides by
// the number of rows.
Value MultiplyBySeven(const Node& node, const WeightMatrixView& matrix, Builder& b) {
  const Exprs& shape = node.type().shape;
  const Expr rows = Product(std::span(shape).first(shape.size() - 1));
  const Expr pairs = CeilDiv(rows, 2);
  const Expr depth = FloorDiv(node.exprs("extents")[0], 2);
  const Expr columns = FloorDiv(shape.back(), 2);
  const Exprs i = Variables("i", 3);

  Value x = b.Reshape(node.operands[0], {rows, 2 * depth});
  if (2 * pairs != rows) x = b.Pad(x, {0, 0}, {2 * pairs - rows, 0}, b.Scalar(x, 0));
  Values blocks;
  for (int64_t block = 0; block < 4; ++block)
    blocks.push_back(
        b.Remap(x, {1, pairs, depth}, {2 * i[1] + block / 2, i[2] + block % 2 * depth}));
  Values sums;
  for (const std::array<int, 4>& signs : kStrassenLeft) {
    std::vector<std::pair<int, Value>> terms;
    for (size_t block = 0; block < 4; ++block) terms.emplace_back(signs[block], blocks[block]);
    sums.push_back(SignedSum(terms, b));
  }

  const Value weights =
      PrecomputeTransform(b, Op::kStrassenWeights, matrix.weight,
                          {kStrassenProducts, depth, columns}, {{"strides", matrix.strides}});
  const Value products = BatchedProduct(b.Concat(sums, 0), weights, b);

  for (size_t block = 0; block < 4; ++block) {
    std::vector<std::pair<int, Value>> terms;
    for (int64_t product = 0; product < kStrassenProducts; ++product) {
      if (const int sign = kStrassenResult[product][block]; sign != 0)
        terms.emplace_back(sign, b.Slice(products, 0, product, 1));
    }
    blocks[block] = SignedSum(terms, b);
  }
  const Value result =
      b.Remap(b.Concat(blocks, 0), {rows, 2 * columns},
              {2 * Mod(i[0], 2) + FloorDiv(i[1], columns), FloorDiv(i[0], 2), Mod(i[1], columns)});
  return b.Reshape(result, shape);
}

}  // namespace

bool UseStrassen(Graph& graph, PassListener& listener) {
  return RewriteOnce(graph, listener, [&](Node& node, Builder& b) {
    const std::optional<WeightMatrixView> matrix = LargeMatrixOf(node);
    if (matrix) listener.Count("products", 1);
    return matrix ? MultiplyBySeven(node, *matrix, b) : Value();
  });
}

}  // namespace kiln::compiler
