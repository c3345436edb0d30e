// Operators that slide a window over an image: convolution and pooling.

#include <algorithm>
#include <array>

#include "compiler/ir/ranges.h"
#include "compiler/operators/formula.h"
#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"
#include "compiler/operators/sliding.h"

namespace kiln::compiler {
namespace {

Value Conv(OnnxNode& n) {
  const Exprs given = n.In(1).shape();
  const Value filter =
      n.Has("kernel_shape")
          ? n.Fit(n.In(1), Image(given.at(0), given.at(1), ToExprs(n.Get("kernel_shape").integers)))
          : n.In(1);
  const Sliding s = SlidingOf(n, n.In(0).shape(), Spatial(filter.shape()));
  const Expr channels = given[1] * n.Int("group", 1);
  n.dimensions().RequireEqual(
      n, n.In(0).shape()[1], channels,
      Cat("the filter of shape ", n.Show(filter), " takes ", n.dimensions().Show(channels),
          " channel(s), and the image has the shape ", n.Show(n.In(0))));
  const Value x = n.Fit(n.In(0), Resized(n.In(0).shape(), 1, channels));
  const Value y = n.Make(Op::kConv, {x, filter},
                         {x.element(), Image(x.shape()[0], filter.shape()[0], s.output)},
                         {{"strides", s.strides},
                          {"dilations", s.dilations},
                          {"pads", s.before},
                          {"groups", Expr(n.Int("group", 1))}});
  return WithBias(n, y);
}

// A window of more taps than this is applied to one axis after another, which takes the sum of its
// sides in place of their product.
constexpr int64_t kMaxJointTaps = 16;
// So is a window with at least this stride along its first axis. That pass reads whole vectors, and
// leaves little for the strided reads of the others.
constexpr int64_t kShrinkingStride = 4;

Value SlideAlong(OnnxNode& n, Op combiner, Value x, const Sliding& s, const Axes& axes) {
  Exprs index = Variables("i", x.rank());
  Exprs shape = x.shape();
  Exprs extents;
  for (const int64_t d : axes) {
    index[d + 2] = index[d + 2] * s.strides[d] +
                   Expr::Variable(Cat("r", extents.size())) * s.dilations[d] - s.before[d];
    shape[d + 2] = s.output[d];
    extents.push_back(s.kernel[d]);
  }
  return n.Make(Op::kWindow, {x}, {x.element(), shape},
                {{"combiner", Cat(combiner)}, {"extents", extents}, {"index", index}});
}

Value Slide(OnnxNode& n, Op combiner, Value x, const Sliding& s) {
  const Axes axes = AxisRange(0, std::ssize(s.kernel));
  const bool shrinks = !axes.empty() && ProveAtMost(kShrinkingStride, s.strides[0]);
  if (ProveAtMost(Product(s.kernel), Product(s.strides) * kMaxJointTaps) && !shrinks)
    return SlideAlong(n, combiner, x, s, axes);
  for (const int64_t axis : axes) x = SlideAlong(n, combiner, x, s, {axis});
  return x;
}

Sliding Pooling(OnnxNode& n) {
  return SlidingOf(n, n.In(0).shape(), ToExprs(n.Get("kernel_shape").integers));
}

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

Value GlobalLpPool(OnnxNode& n) {
  const Real x{&n, n.In(0)};
  const auto p = static_cast<double>(n.Int("p", 2));
  return x.Of(Op::kAbs)
      .With(Op::kPow, x.Like(p))
      .Reduced(Op::kAdd, AxisRange(2, x.value.rank()))
      .With(Op::kPow, x.Like(1 / p))
      .value;
}

// Gathers what each tap reads, between the elements of the image and with channels innermost, and
// then multiplies that by the filter. The samples have the axes [batch, output..., tap, offset
// group].
Value DeformConv(OnnxNode& n) {
  const Value x = n.In(0);
  const Value filter = n.In(1);
  const Sliding s = SlidingOf(n, x.shape(), Spatial(filter.shape()));
  const int64_t rank = std::ssize(s.kernel);
  const int64_t groups = n.Int("group", 1);
  const int64_t offset_groups = n.Int("offset_group", 1);
  const Expr batch = x.shape()[0];
  const Expr channels = filter.shape()[1] * groups;
  Require(groups > 0 && offset_groups > 0 && Mod(channels, offset_groups) == 0 &&
              Mod(filter.shape()[0], groups) == 0,
          "the groups do not divide the channels");
  if (rank > 3) throw Unsupported("more than three spatial axes are not supported");
  const Expr taps = Product(s.kernel);
  const Exprs samples = Joined({{batch}, s.output, {taps, offset_groups}});
  const Exprs i = Variables("i", samples.size());
  // Reads the entry for each sample from an input that has `count` of them in its channels.
  const auto entry = [&](size_t input, int64_t count, int64_t which) {
    const Value given = n.Fit(n.In(input), Image(batch, taps * offset_groups * count, s.output));
    return Real{&n, n.Remap(given, samples,
                            Image(i[0], (i.back() * taps + i[rank + 1]) * count + which,
                                  Part(i, 1, rank + 1)))}
        .As(WorkingType(x));
  };
  const Expr width = FloorDiv(channels, offset_groups);
  Axes channels_last = AxisRange(1, rank + 3);
  channels_last.front() = 0;
  channels_last.back() = 1;
  const Value image = n.Cast(n.Fit(x, Resized(x.shape(), 1, channels)), WorkingType(x));
  const Value rows = n.Reshape(n.InRowMajor(n.Transpose(image, channels_last)),
                               {batch * Product(Spatial(x.shape())) * offset_groups, width});
  const Exprs tap = Delinearize(i[rank + 1], s.kernel);
  Value columns;
  for (int corner = 0; corner < 1 << rank; ++corner) {
    Real row{&n, n.Iota(samples, i[0])};
    Real weight = n.HasInput(4) ? entry(4, 1, 0) : Real{&n, n.Scalar(image, 1)};
    for (int64_t d = 0; d < rank; ++d) {
      const Real at =
          entry(2, rank, d) +
          Real{&n, n.Iota(samples, i[d + 1] * s.strides[d] + tap[d] * s.dilations[d] - s.before[d])}
              .As(image.element());
      const Real place = at.Of(Op::kFloor) + (corner >> d & 1);
      const Real is_inside = (at.Like(0) <= place) & (place < at.Sized(x.shape()[d + 2]));
      weight = is_inside.Then(weight * (at.Like(1) - (place - at).Of(Op::kAbs)), at.Like(0));
      row = row * row.Sized(x.shape()[d + 2]) + is_inside.Then(place, at.Like(0)).As(kInt64);
    }
    const Value place = n.InRowMajor(
        (row * static_cast<double>(offset_groups) + Real{&n, n.Iota(samples, i.back())}).value);
    const Value term =
        n.Mul(Unchecked(Take(n, rows, place, 0)), weight.Shaped(Joined({samples, {1}})).value);
    columns = columns ? n.Add(columns, term) : term;
  }
  columns = n.Reshape(n.Cast(columns, x.element()), Joined({{batch}, s.output, {taps, channels}}));
  const Exprs r = Variables("r", 2);
  const Expr first =
      groups == 1 ? 0
                  : FloorDiv(i[rank + 1], FloorDiv(filter.shape()[0], groups)) * filter.shape()[1];
  const Value y = n.Make(Op::kContract,
                         {columns, n.Reshape(filter, {filter.shape()[0], filter.shape()[1], taps})},
                         {x.element(), Joined({{batch}, s.output, {filter.shape()[0]}})},
                         {{"extents", Exprs{taps, filter.shape()[1]}},
                          {"left", Joined({Part(i, 0, rank + 1), {r[0], first + r[1]}})},
                          {"right", Exprs{i[rank + 1], r[1], r[0]}}});
  Axes channels_first = AxisRange(0, rank + 1);
  channels_first.insert(channels_first.begin() + 1, rank + 1);
  return WithBias(n, n.Transpose(y, channels_first), 3);
}

// ONNX Runtime's optimiser writes this for a convolution, an optional addend and an activation.
Value FusedConv(OnnxNode& n) {
  Value y = Conv(n);
  if (n.HasInput(3)) y = n.Add(y, n.In(3));
  const std::vector<double> given =
      n.Has("activation_params") ? n.Get("activation_params").reals : std::vector<double>();
  const std::string activation = n.String("activation", "Identity");
  OnnxAttributes parameters;
  for (size_t k = 0; k < std::min<size_t>(given.size(), 2); ++k)
    parameters[(activation == "Clip" ? std::array{"min", "max"} : std::array{"alpha", "beta"})[k]]
        .reals = {given[k]};
  return n.Activate(activation, y, parameters);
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
      {"DeformConv", DeformConv},
      {"GlobalLpPool", GlobalLpPool},
      {"LRN", LRN},
      {"com.microsoft.FusedConv", FusedConv},
      {"LpPool", LpPool},
      {"MaxPool", MaxPool},
  };
}

}  // namespace kiln::compiler
