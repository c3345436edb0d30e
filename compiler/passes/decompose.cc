#include "compiler/passes/decompose.h"

#include <algorithm>

#include "compiler/passes/rewrite.h"

namespace kiln::compiler {
namespace {

// Lowering reads every part of a concat for each element, so wide ones become trees.
constexpr size_t kWidestConcat = 8;

Value MatMul(const Node& node, Builder& b) {
  const Exprs i = Variables("i", node.type().rank());
  const Expr k = Expr::Variable("r0");
  const auto index = [&](Value operand, const Expr& row, const Expr& column) {
    const Exprs& shape = operand.shape();
    Exprs at = BroadcastIndex({shape.begin(), shape.end() - 2}, {i.begin(), i.end() - 2});
    at.insert(at.end(), {row, column});
    return at;
  };
  return b.Make(Op::kContract, node.operands, node.type(),
                {{"extents", Exprs{node.operands[0].shape().back()}},
                 {"left", index(node.operands[0], i[i.size() - 2], k)},
                 {"right", index(node.operands[1], k, i.back())}});
}

// The sum runs over the filter's taps and, innermost, over the channels of one group.
Value Conv(const Node& node, Builder& b) {
  const Exprs& filter = node.operands[1].shape();
  const int spatial = node.type().rank() - 2;
  const Exprs i = Variables("i", spatial + 2);
  const Exprs r = Variables("r", spatial + 1);
  const Expr& groups = node.expr("groups");
  const Expr group = groups == 1 ? 0 : FloorDiv(i[1], FloorDiv(filter[0], groups));
  Exprs extents(filter.begin() + 2, filter.end());
  extents.push_back(filter[1]);
  Exprs left = {i[0], group * filter[1] + r.back()};
  Exprs right = {i[1], r.back()};
  std::vector<int> channels_last = {0};
  for (int d = 0; d < spatial; ++d) {
    left.push_back(i[d + 2] * node.exprs("strides")[d] + r[d] * node.exprs("dilations")[d] -
                   node.exprs("pads")[d]);
    right.push_back(r[d]);
    channels_last.push_back(d + 2);
  }
  channels_last.push_back(1);
  return b.Make(Op::kContract, node.operands, node.type().WithOrder(channels_last),
                {{"extents", extents}, {"left", left}, {"right", right}});
}

Value Mean(Value x, const Axes& axes, Builder& b) {
  Expr count = 1;
  for (const int64_t axis : axes) count = count * x.shape()[axis];
  return b.Div(b.Reduce(Op::kAdd, x, axes), b.Cast(b.Iota({}, count), x.element()));
}

Value Softmax(Op op, Value x, const Axes& axes, Builder& b) {
  const Value shifted = b.Sub(x, b.Reduce(Op::kMax, x, axes));
  const Value powers = b.Map(Op::kExp, {shifted});
  const Value sum = b.Reduce(Op::kAdd, powers, axes);
  if (op == Op::kLogSoftmax) return b.Sub(shifted, b.Map(Op::kLog, {sum}));
  return b.Mul(powers, b.Div(b.Scalar(x, 1), sum));
}

// The variance is taken about the mean, because E[x^2] - E[x]^2 cancels when the mean is large.
Value Normalize(Value x, const Axes& axes, double epsilon, Builder& b) {
  const Value centred = b.Sub(x, Mean(x, axes, b));
  const Value variance = Mean(b.Mul(centred, centred), axes, b);
  return b.Mul(centred,
               b.Div(b.Scalar(x, 1), b.Map(Op::kSqrt, {b.Add(variance, b.Scalar(x, epsilon))})));
}

Value OverAxes(const Node& node, Builder& b) {
  const ElementType element = node.type().element;
  const Value x = b.Cast(node.operands[0], IsHalf(element) ? ElementType::kFloat32 : element);
  const Axes axes = node.integers("axes");
  if (node.op == Op::kMean) return b.Cast(Mean(x, axes, b), element);
  if (node.op != Op::kNormalize) return b.Cast(Softmax(node.op, x, axes, b), element);
  return b.Cast(Normalize(x, axes, node.tensor("epsilon").data[0].real, b), element);
}

Value ConcatTree(Values parts, int64_t axis, Builder& b) {
  while (parts.size() > 1) {
    Values joined;
    for (auto first = parts.begin(); first != parts.end();) {
      const auto last = first + std::min<ptrdiff_t>(kWidestConcat, parts.end() - first);
      joined.push_back(b.Concat({first, last}, axis));
      first = last;
    }
    parts = std::move(joined);
  }
  return parts[0];
}

}  // namespace

bool Decompose(Graph& graph, PassListener& listener) {
  return RewriteOnce(graph, listener, [](Node& node, Builder& b) {
    if (node.op == Op::kMatMul) return MatMul(node, b);
    if (node.op == Op::kConv) return Conv(node, b);
    if (node.op == Op::kConcat && node.operands.size() > kWidestConcat) {
      return ConcatTree(node.operands, node.expr("axis").value(), b);
    }
    const bool is_composite = InfoOf(node.op).op_class == OpClass::kComposite;
    return is_composite && node.op != Op::kAttention ? OverAxes(node, b) : Value();
  });
}

}  // namespace kiln::compiler
