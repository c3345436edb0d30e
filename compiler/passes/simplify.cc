#include "compiler/passes/simplify.h"

#include <cmath>
#include <limits>

#include "compiler/ir/ranges.h"
#include "compiler/passes/rewrite.h"

namespace kiln::compiler {
namespace {

constexpr int kLargestExpandedPower = 8;

Value ReshapeOfReshape(Node& node, Builder& b) {
  if (node.op != Op::kReshape || node.operands[0].op() != Op::kReshape) return {};
  return b.Reshape(node.operands[0].operand(0), node.type().shape);
}

// Two plain reductions have vector code and can be shared among threads. The first finds the
// extreme, which is NaN if there is one, and the second its first or last position.
Value ArgReduceInTwoPasses(Node& node, Builder& b) {
  if (node.op != Op::kArgReduce) return {};
  const Value x = node.operands[0];
  const Axes axes = node.integers("axes");
  const Expr& length = x.shape()[axes[0]];
  Value matches = b.Map(Op::kEqual, {x, b.Reduce(node.combiner(), x, axes)});
  if (IsFloat(x.element()))
    matches = b.Map(Op::kOr, {matches, b.Map(Op::kNot, {b.Map(Op::kEqual, {x, x})})});
  const bool is_short = ProveAtMost(length, std::numeric_limits<int32_t>::max());
  const Value places = b.Cast(b.Iota(x.shape(), Expr::Variable(Cat("i", axes[0]))),
                              is_short ? ElementType::kInt32 : ElementType::kInt64);
  const Op combiner = node.expr("last") != 0 ? Op::kMax : Op::kMin;
  const Value none =
      b.Constant(Tensor::Scalar(places.element(), IdentityOf(combiner, places.element())));
  return b.Cast(b.Reduce(combiner, b.Select(matches, places, none), axes), ElementType::kInt64);
}

Value NeedlessCast(Node& node, Builder& /*builder*/) {
  return node.op == Op::kCast && node.operands[0].element() == node.type().element
             ? node.operands[0]
             : Value();
}

Value TransposeOfTranspose(Node& node, Builder& b) {
  if (node.op != Op::kTranspose || node.operands[0].op() != Op::kTranspose) return {};
  const Axes inner = node.operands[0].node->integers("permutation");
  Axes both;
  for (const int64_t axis : node.integers("permutation")) both.push_back(inner[axis]);
  return b.Transpose(node.operands[0].operand(0), both);
}

Value WholePower(Node& node, Builder& b) {
  if (node.op != Op::kPow) return {};
  const Value x = node.operands[0];
  const Value exponent = BehindViews(node.operands[1]);
  if (exponent.op() != Op::kConstant || exponent.type().elements() != 1) return {};
  const double power = exponent.node->tensor("value").data[0].real;
  // The sum turns -0 into 0, whose root is what a power gives.
  if (power == 0.5)
    return b.Broadcast(
        b.Select(b.Map(Op::kEqual, {x, b.Scalar(x, -std::numeric_limits<double>::infinity())}),
                 b.Map(Op::kNeg, {x}), b.Map(Op::kSqrt, {b.Add(x, b.Scalar(x, 0))})),
        node.type().shape);
  if (power == -1) return b.Broadcast(b.Div(b.Scalar(x, 1), x), node.type().shape);
  if (power != std::floor(power) || power < 1 || power > kLargestExpandedPower) return {};
  Value product = x;
  for (int i = 1; i < power; ++i) product = b.Mul(product, x);
  return b.Broadcast(product, node.type().shape);
}

// Dividing is several times slower than multiplying, and the reciprocal of a power of two is exact.
Value DivisionByPowerOfTwo(Node& node, Builder& b) {
  if (node.op != Op::kDiv || node.type().element != ElementType::kFloat32) return {};
  const Value divisor = node.operands[1];
  if (divisor.op() != Op::kConstant || divisor.rank() != 0) return {};
  const double value = divisor.node->tensor("value").data[0].real;
  int exponent = 0;
  if (std::frexp(value, &exponent) != 0.5 || std::abs(exponent) > 100) return {};
  return b.Mul(node.operands[0], b.Scalar(divisor, 1 / value));
}

// Attention scales its keys, which would copy a whole cache in each step. The scale moves to the
// result, where it costs nothing.
Value ScaleAfterProduct(Node& node, Builder& b) {
  if (node.op != Op::kContract || node.type().element != ElementType::kFloat32) return {};
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Value scaled = BehindViews(node.operands[i]);
    if (scaled.op() != Op::kMul || scaled.element() != ElementType::kFloat32) continue;
    const Value source = scaled.operand(0);
    const Value scale = scaled.operand(1);
    if (scale.type().elements() != 1 || source.shape() != scaled.shape() ||
        (!IsView(source.op()) && source.op() != Op::kInput))
      continue;
    Values operands = node.operands;
    operands[i] = Rebased(operands[i], source, b);
    const Value product = b.Make(Op::kContract, operands, node.type(), node.attributes);
    return b.Mul(product, b.Reshape(scale, {}));
  }
  return {};
}

// A product widens 16-bit weights in registers, so they need not be stored or copied as float32.
Value ProductOfHalfWeights(Node& node, Builder& b) {
  if (node.op != Op::kContract || node.type().element != ElementType::kFloat32) return {};
  const Value cast = BehindViews(node.operands[1]);
  if (cast.op() != Op::kCast || cast.element() != ElementType::kFloat32) return {};
  const Value half = cast.operand(0);
  if (!IsHalf(half.element()) || BehindViews(half).op() != Op::kWeight) return {};
  return b.Copy(node, {node.operands[0], Rebased(node.operands[1], half, b)});
}

}  // namespace

bool Simplify(Graph& graph, PassListener& listener) {
  return RewriteGreedily(graph, listener,
                         {{"reshape of reshape", ReshapeOfReshape},
                          {"needless cast", NeedlessCast},
                          {"arg_reduce in two passes", ArgReduceInTwoPasses},
                          {"transpose of transpose", TransposeOfTranspose},
                          {"whole power", WholePower},
                          {"scale after product", ScaleAfterProduct},
                          {"product of half weights", ProductOfHalfWeights},
                          {"division by a power of two", DivisionByPowerOfTwo}});
}

}  // namespace kiln::compiler
