// Operators that slide a window over an image: convolution and pooling.

#include <algorithm>
#include <numeric>

#include "compiler/ir/ranges.h"
#include "compiler/onnx/indexing.h"
#include "compiler/onnx/op_table.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kMaxPhases = 1024;

// The geometry of a sliding window. Each list has one entry for each spatial axis.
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
    Require((!kernel[d].is_constant() || kernel[d].value() > 0) &&
                std::min(stride.value(), s.dilations[d].value()) > 0 &&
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
    n.RequireAtMost(-1, steps,
                    Cat("a window of shape ", n.dimensions().Show(kernel),
                        " is larger than an input of shape ", n.Show(n.In(0))));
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

Value WithBias(OnnxNode& n, Value y) {
  return n.HasInput(2) ? n.Add(y, n.Reshape(n.In(2), AlongAxis(y.shape()[1], 1, y.rank()))) : y;
}

Value Conv(OnnxNode& n) {
  const Exprs given = n.In(1).shape();
  const Value filter =
      n.Has("kernel_shape")
          ? n.Fit(n.In(1), Image(given.at(0), given.at(1), ToExprs(n.Get("kernel_shape").integers)))
          : n.In(1);
  const Sliding s = SlidingOf(n, Spatial(filter.shape()));
  const Value x = n.Fit(n.In(0), Resized(n.In(0).shape(), 1, given[1] * n.Int("group", 1)));
  const Value y = n.Make(Op::kConv, {x, filter},
                         {x.element(), Image(x.shape()[0], filter.shape()[0], s.output)},
                         {{"strides", s.strides},
                          {"dilations", s.dilations},
                          {"pads", s.before},
                          {"groups", Expr(n.Int("group", 1))}});
  return WithBias(n, y);
}

// For spatial axis `d` of a transposed convolution, returns how much is cropped from the start of
// the full result, and the size that remains.
std::pair<Expr, Expr> TransposedCrop(OnnxNode& n, int64_t d, int64_t rank, const Expr& full,
                                     const Expr& same) {
  const std::string auto_pad = n.String("auto_pad", "NOTSET");
  if (!n.Has("output_shape") && !auto_pad.starts_with("SAME")) {
    const Axes pads = n.Ints("pads", 2 * rank, 0);
    return {pads[d], full - pads[d] - pads[d + rank]};
  }
  const Axes given = n.Has("output_shape") ? n.Get("output_shape").integers : Axes();
  const Expr size = given.empty() ? same : given.at(given.size() - rank + d);
  const Expr total = Max(full - size, 0);
  return {auto_pad == "SAME_UPPER" ? FloorDiv(total, 2) : CeilDiv(total, 2), size};
}

// The taps of a transposed convolution that reach some phases of one axis. Element
// q * stride + phase of the full result is the sum of x[input] * w[tap] over `count` values of r.
struct PhaseTaps {
  int64_t phases;
  int64_t count;
  Expr input;
  Expr tap;
};

// Returns one entry for each phase, or a single entry for all if there is no dilation and the
// stride divides the filter. Splitting by phase avoids multiplying by zeros inserted between the
// input's elements, which would waste time and turn an infinity into NaN.
std::vector<PhaseTaps> TapsByPhase(int64_t taps, int64_t stride, int64_t dilation, const Expr& q,
                                   const Expr& phase, const Expr& r) {
  if (dilation == 1 && taps % stride == 0)
    return {{stride, taps / stride, q - r, phase + r * stride}};
  if (stride > kMaxPhases)
    throw Unsupported("a stride of ", stride, " that does not divide the filter is not supported");
  const int64_t common = std::gcd(stride, dilation);
  std::vector<PhaseTaps> all(stride, {1, 0, 0, 0});
  for (int64_t first = 0; first < std::min(taps, stride / common); ++first) {
    all[Mod(Expr(first) * dilation, stride).value()] = {
        1, CeilDiv(taps - first, stride / common).value(),
        q - FloorDiv(Expr(first) * dilation, stride) - r * (dilation / common),
        r * (stride / common) + first};
  }
  return all;
}

// A contraction whose result is [batch, q..., phase..., channel].
struct Phased {
  Exprs shape, extents, left, right;
};

// Joins the contractions for every choice of phases along the axes from `d` on.
Value AllPhases(OnnxNode& n, const Values& operands, Phased sum,
                const std::vector<std::vector<PhaseTaps>>& axes, size_t d) {
  if (d == axes.size()) {
    return n.Make(Op::kContract, operands, {operands[0].element(), sum.shape},
                  {{"extents", sum.extents}, {"left", sum.left}, {"right", sum.right}});
  }
  const size_t phase_axis = 1 + axes.size() + d;
  Values parts;
  for (const PhaseTaps& taps : axes[d]) {
    sum.shape[phase_axis] = taps.phases;
    sum.extents[d] = taps.count;
    sum.left[2 + d] = taps.input;
    sum.right[2 + d] = taps.tap;
    parts.push_back(AllPhases(n, operands, sum, axes, d + 1));
  }
  return n.Concat(parts, static_cast<int64_t>(phase_axis));
}

Value ConvTranspose(OnnxNode& n) {
  const Value filter = n.In(1);
  const int64_t rank = std::ssize(Spatial(filter.shape()));
  const int64_t groups = n.Int("group", 1);
  Require(
      n.In(0).rank() == filter.rank() && groups > 0 && Mod(filter.shape()[0].value(), groups) == 0,
      "a filter of shape ", n.Show(filter), " in ", groups,
      " group(s) does not fit an input of shape ", n.Show(n.In(0)));
  const Value x = n.Fit(n.In(0), Resized(n.In(0).shape(), 1, filter.shape()[0]));
  const Expr per_group = filter.shape()[1];
  const Expr depth = FloorDiv(filter.shape()[0], groups);
  const Exprs i = Variables("i", 2 * rank + 2);
  const Exprs r = Variables("r", rank + 1);
  const Expr channel = groups == 1 ? r.back() : FloorDiv(i.back(), per_group) * depth + r.back();
  Phased sum{Joined({{x.shape()[0]}, Exprs(2 * rank), {per_group * groups}}),
             Joined({Exprs(rank), {depth}}), Image(i[0], channel, Exprs(rank)),
             Image(channel, groups == 1 ? i.back() : Mod(i.back(), per_group), Exprs(rank))};
  std::vector<std::vector<PhaseTaps>> axes;
  int64_t contractions = 1;
  Exprs shape = {x.shape()[0], per_group * groups};
  Exprs index = Resized(i, 2 * rank + 1, i[1]);
  for (int64_t d = 0; d < rank; ++d) {
    const int64_t stride = n.Ints("strides", rank, 1)[d];
    const int64_t dilation = n.Ints("dilations", rank, 1)[d];
    Require(stride > 0 && dilation > 0, "strides and dilations must be positive");
    const Expr& taps = filter.shape()[d + 2];
    const Expr full = (x.shape()[d + 2] - 1) * stride + (taps - 1) * dilation + 1 +
                      n.Ints("output_padding", rank, 0)[d];
    const auto [before, size] = TransposedCrop(n, d, rank, full, x.shape()[d + 2] * stride);
    Require(ProveAtMost(0, before), "pads must not be negative");
    contractions *= std::ssize(axes.emplace_back(
        TapsByPhase(taps.value(), stride, dilation, i[1 + d], i[1 + rank + d], r[d])));
    if (contractions > kMaxPhases)
      throw Unsupported("strides with more than ", kMaxPhases,
                        " phases that do not divide the filter are not supported");
    sum.shape[1 + d] = CeilDiv(before + size, stride);
    shape.push_back(size);
    index[1 + d] = FloorDiv(i[2 + d] + before, stride);
    index[1 + rank + d] = Mod(i[2 + d] + before, stride);
  }
  return WithBias(n, n.Remap(AllPhases(n, {x, filter}, sum, axes, 0), shape, index));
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

// For the indices output, each window's taps are laid out along an extra axis, which is searched
// for the first tap that equals the maximum.
Values MaxPool(OnnxNode& n) {
  const Value x = n.In(0);
  const Sliding s = Pooling(n);
  const Value most = Slide(n, Op::kMax, x, s);
  if (n.output_count() == 1) return {most};
  const Exprs i = Variables("i", x.rank() + 1);
  const Exprs tap = Delinearize(i.back(), s.kernel);
  Exprs at = Part(i, 0, x.rank());
  Expr inside = 1;
  for (size_t d = 0; d < tap.size(); ++d) {
    at[d + 2] = at[d + 2] * s.strides[d] + tap[d] * s.dilations[d] - s.before[d];
    inside = Min(inside, Min(at[d + 2] + 1, x.shape()[d + 2] - at[d + 2]));
  }
  const Exprs taps = Joined({most.shape(), {Product(s.kernel)}});
  const Value values = n.Remap(x, taps, at);
  const Value is_nan = n.Map(Op::kNot, {n.Map(Op::kEqual, {values, values})});
  const Value matches = n.Map(
      Op::kOr, {is_nan, n.Map(Op::kEqual, {values, n.Reshape(most, Joined({most.shape(), {1}}))})});
  const Value is_inside = n.Iota(taps, inside);
  const Value first = PlaceOfExtreme(
      n, Op::kMax, n.Map(Op::kAnd, {matches, n.Less(n.Scalar(is_inside, 0), is_inside)}), x.rank());
  Exprs extents = x.shape();
  for (Exprs* list : {&at, &extents}) {
    if (n.Flag("storage_order")) std::reverse(list->begin() + 2, list->end());
  }
  return {most, n.Reshape(TakeAlong(n, n.Iota(taps, Linearize(at, extents)), first, x.rank()),
                          most.shape())};
}

// The divisor comes from applying the same pooling to a tensor of ones, which covers the padding
// too if count_include_pad is set.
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
      {"AveragePool", AveragePool},
      {"Conv", Conv},
      {"ConvTranspose", ConvTranspose},
      {"LRN", LRN},
      {"LpPool", LpPool},
      {"MaxPool", MaxPool},
  };
}

}  // namespace kiln::compiler
