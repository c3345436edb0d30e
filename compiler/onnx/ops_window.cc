// Operators that slide a window over an image: convolution and pooling.

#include <algorithm>

#include "compiler/onnx/op_table.h"

namespace kiln {
namespace {

// Each list has one entry for each spatial axis.
struct Sliding {
  Exprs kernel, strides, dilations, before, after, output;
};

Sliding SlidingOf(OnnxNode& n, const Exprs& kernel) {
  const Exprs& input = n.In(0).shape();
  const size_t rank = kernel.size();
  Require(rank > 0 && input.size() == rank + 2, "a window of shape ", kernel,
          " does not fit an input of shape ", input);
  Sliding s{kernel, ToExprs(n.Ints("strides", rank, 1)), ToExprs(n.Ints("dilations", rank, 1))};
  const std::string auto_pad = n.String("auto_pad", "NOTSET");
  const bool same = auto_pad == "SAME_UPPER" || auto_pad == "SAME_LOWER";
  Require(same || auto_pad == "VALID" || auto_pad == "NOTSET" || auto_pad.empty(),
          "there is no auto_pad '", auto_pad, "'");
  const std::vector<int64_t> pads =
      auto_pad == "VALID" ? Axes(2 * rank) : n.Ints("pads", 2 * rank, 0);
  for (size_t d = 0; d < rank; ++d) {
    const Expr& size = input[d + 2];
    const Expr& stride = s.strides[d];
    Require(std::min({kernel[d].value(), stride.value(), s.dilations[d].value()}) > 0 &&
                std::min(pads[d], pads[d + rank]) >= 0,
            "the kernel's shape, strides and dilations must be positive, and pads not negative");
    const Expr reach = (kernel[d] - 1) * s.dilations[d] + 1;
    Expr before = pads[d];
    Expr after = pads[d + rank];
    if (same) {
      const Expr total = Max((CeilDiv(size, stride) - 1) * stride + reach - size, 0);
      before = auto_pad == "SAME_UPPER" ? FloorDiv(total, 2) : CeilDiv(total, 2);
      after = total - before;
    }
    const Expr room = size + before + after - reach;
    // With ceil_mode a window may hang over the end, but it may not start in the padding there.
    const Expr steps = n.Flag("ceil_mode") && !same && auto_pad != "VALID"
                           ? Min(CeilDiv(room, stride), FloorDiv(size + before - 1, stride))
                           : FloorDiv(room, stride);
    Require(!steps.is_constant() || steps.value() >= -1, "a window of shape ", kernel,
            " is larger than an input of shape ", input);
    s.before.push_back(before);
    s.after.push_back(after);
    s.output.push_back(steps + 1);
  }
  return s;
}

Exprs Image(const Expr& batch, const Expr& channels, Exprs spatial) {
  spatial.insert(spatial.begin(), {batch, channels});
  return spatial;
}

Exprs Spatial(const Exprs& shape) {
  Require(shape.size() >= 3, "the shape ", shape, " has no spatial axis");
  return {shape.begin() + 2, shape.end()};
}

Value Conv(OnnxNode& n) {
  const Value x = n.In(0);
  const Value filter = n.In(1);
  const Sliding s = SlidingOf(n, Spatial(filter.shape()));
  Require(!n.Has("kernel_shape") || ToExprs(n.Get("kernel_shape").integers) == s.kernel,
          "kernel_shape differs from the filter's shape ", filter.shape());
  const Value y = n.Make(Op::kConv, {x, filter},
                         {x.element(), Image(x.shape()[0], filter.shape()[0], s.output)},
                         {{"strides", s.strides},
                          {"dilations", s.dilations},
                          {"pads", s.before},
                          {"groups", Expr(n.Int("group", 1))}});
  return n.HasInput(2)
             ? n.Add(y, n.Reshape(n.In(2), Image(1, filter.shape()[0], Exprs(s.kernel.size(), 1))))
             : y;
}

Value Slide(OnnxNode& n, Op combiner, Value x, const Sliding& s) {
  Exprs index = Variables("i", x.rank());
  const Exprs taps = Variables("r", s.kernel.size());
  for (size_t d = 0; d < taps.size(); ++d)
    index[d + 2] = index[d + 2] * s.strides[d] + taps[d] * s.dilations[d] - s.before[d];
  return n.Make(Op::kWindow, {x}, {x.element(), Image(x.shape()[0], x.shape()[1], s.output)},
                {{"combiner", Cat(combiner)}, {"extents", s.kernel}, {"index", index}});
}

Sliding Pooling(OnnxNode& n) { return SlidingOf(n, ToExprs(n.Get("kernel_shape").integers)); }

Value MaxPool(OnnxNode& n) { return Slide(n, Op::kMax, n.In(0), Pooling(n)); }

// The divisor is the same pooling of ones, over the image or over the image with its padding.
Value AveragePool(OnnxNode& n) {
  const Value x = n.In(0);
  Sliding s = Pooling(n);
  const Value sum = Slide(n, Op::kAdd, x, s);
  Exprs counted = Spatial(x.shape());
  for (size_t d = 0; n.Flag("count_include_pad") && d < counted.size(); ++d) {
    counted[d] = counted[d] + s.before[d] + s.after[d];
    s.before[d] = 0;
  }
  return n.Div(sum, Slide(n, Op::kAdd, n.Broadcast(n.Scalar(x, 1), Image(1, 1, counted)), s));
}

Value LpPool(OnnxNode& n) {
  const Value x = n.In(0);
  const auto p = static_cast<double>(n.Int("p", 2));
  const Value powers = n.Map(Op::kPow, {n.Map(Op::kAbs, {x}), n.Scalar(x, p)});
  return n.Map(Op::kPow, {Slide(n, Op::kAdd, powers, Pooling(n)), n.Scalar(x, 1 / p)});
}

Value LRN(OnnxNode& n) {
  const Value x = n.In(0);
  const int64_t size = n.Int("size");
  Require(x.rank() >= 2 && size > 0, "it takes an input with channels and a positive size");
  Exprs index = Variables("i", x.rank());
  index[1] = index[1] + Expr::Variable("r0") - (size - 1) / 2;
  const Value sum = n.Make(Op::kWindow, {n.Mul(x, x)}, x.type(),
                           {{"combiner", "add"}, {"extents", Exprs{size}}, {"index", index}});
  const Value base =
      n.Add(n.Parameter("bias", 1),
            n.Mul(sum, n.Scalar(x, n.Real("alpha", 1e-4) / static_cast<double>(size))));
  return n.Div(x, n.Map(Op::kPow, {base, n.Parameter("beta", 0.75)}));
}

}  // namespace

std::vector<OpRow> WindowOps() {
  return {
      {"AveragePool", AveragePool}, {"Conv", Conv},       {"LRN", LRN},
      {"LpPool", LpPool},           {"MaxPool", MaxPool},
  };
}

}  // namespace kiln
