// Operators that spread each element over a window: ConvTranspose, Col2Im and MaxUnpool.

#include <algorithm>
#include <utility>

#include "compiler/ir/ranges.h"
#include "compiler/operators/formula.h"
#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"
#include "compiler/operators/sliding.h"

namespace kiln::compiler {
namespace {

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

// Element q * stride + phase of an axis of the full result gets terms from the inputs q, q - 1 and
// so on. So the result is computed with the axes [batch, q..., phase..., channel], in which that is
// a plain sum. Nothing is multiplied by zeros between the input's elements, which would waste time
// and turn an infinity into NaN.
Exprs PhasedShape(const Sliding& s, const Expr& batch, const Expr& channels) {
  Exprs shape = {batch};
  for (size_t d = 0; d < s.kernel.size(); ++d)
    shape.push_back(CeilDiv(s.before[d] + s.output[d], s.strides[d]));
  return Joined({shape, s.strides, {channels}});
}

Value FromPhases(OnnxNode& n, Value phased, const Sliding& s) {
  const size_t rank = s.kernel.size();
  const Exprs i = Variables("i", rank + 2);
  Exprs index = Joined({{i[0]}, Exprs(2 * rank), {i.back()}});
  for (size_t d = 0; d < rank; ++d) {
    index[1 + d] = FloorDiv(i[1 + d] + s.before[d], s.strides[d]);
    index[1 + rank + d] = Mod(i[1 + d] + s.before[d], s.strides[d]);
  }
  // The transpose tells later nodes that the channels are innermost.
  Axes channels_first = AxisRange(0, std::ssize(i) - 1);
  channels_first.insert(channels_first.begin() + 1, std::ssize(i) - 1);
  return n.Transpose(
      n.Remap(phased, Joined({{phased.shape()[0]}, s.output, {phased.shape().back()}}), index),
      channels_first);
}

// Adds up overlapping blocks, which have the axes [batch, position..., tap..., channel].
Value OverlapAdd(OnnxNode& n, Value blocks, const Sliding& s) {
  const size_t rank = s.kernel.size();
  Exprs index = Variables("i", 2 * rank + 2);
  Exprs extents;
  for (size_t d = 0; d < rank; ++d) {
    const Expr r = Expr::Variable(Cat("r", d));
    const Expr distance = index[1 + rank + d] + r * s.strides[d];
    index[1 + d] = index[1 + d] - r;
    // A distance between two dilated taps is sent outside the tensor, which gives zero.
    index[1 + rank + d] =
        FloorDiv(distance, s.dilations[d]) + Mod(distance, s.dilations[d]) * s.kernel[d];
    extents.push_back(CeilDiv((s.kernel[d] - 1) * s.dilations[d] + 1, s.strides[d]));
  }
  return FromPhases(
      n,
      n.Make(Op::kWindow, {blocks},
             {blocks.element(), PhasedShape(s, blocks.shape()[0], blocks.shape().back())},
             {{"combiner", "add"}, {"extents", extents}, {"index", index}}),
      s);
}

// Returns the products of `x` and `filter` in `shape`, whose axes after the first `leading` index
// only the filter. Where the last of those is too short to fill a vector, they are computed as one
// axis.
Value ProductsWithFilter(OnnxNode& n, Value x, Value filter, const Exprs& shape, size_t leading,
                         Attributes attributes) {
  constexpr int64_t kMostFewChannels = 7;
  const Exprs joined = Part(shape, leading, shape.size());
  if (n.Int("group", 1) != 1 || shape.back() == 1 || !ProveAtMost(shape.back(), kMostFewChannels) ||
      !std::ranges::all_of(filter.shape(), &Expr::is_constant))
    return n.Make(Op::kContract, {x, filter}, {x.element(), shape}, attributes);
  const Exprs extents = std::get<Exprs>(attributes.at("extents"));
  const Exprs i = Variables("i", extents.size() + 1);
  Substitution places = Bind("r", Part(i, 0, extents.size()));
  const Exprs parts = Delinearize(i.back(), joined);
  for (size_t d = 0; d < parts.size(); ++d) places[Cat("i", leading + d)] = parts[d];
  const Value matrix =
      n.InRowMajor(n.Remap(filter, Joined({extents, {Product(joined)}}),
                           Substitute(std::get<Exprs>(attributes.at("right")), places)));
  attributes["right"] =
      Joined({Variables("r", extents.size()), {Expr::Variable(Cat("i", leading))}});
  return n.Reshape(
      n.Make(Op::kContract, {x, matrix},
             {x.element(), Joined({Part(shape, 0, leading), {Product(joined)}})}, attributes),
      shape);
}

// If every phase has equally many taps, one contraction gives the result. Otherwise one multiplies
// each input element by the whole filter, and the products are added up where they overlap.
Value ConvTranspose(OnnxNode& n) {
  const Value filter = n.In(1);
  const Exprs kernel = Spatial(filter.shape());
  const int64_t rank = std::ssize(kernel);
  const int64_t groups = n.Int("group", 1);
  Require(
      n.In(0).rank() == filter.rank() && groups > 0 && Mod(filter.shape()[0].value(), groups) == 0,
      "a filter of shape ", n.Show(filter), " in ", groups,
      " group(s) does not fit an input of shape ", n.Show(n.In(0)));
  const Value x = n.Fit(n.In(0), Resized(n.In(0).shape(), 1, filter.shape()[0]));
  Sliding s{kernel, ToExprs(n.Ints("strides", rank, 1)), ToExprs(n.Ints("dilations", rank, 1))};
  bool is_even = true;
  for (int64_t d = 0; d < rank; ++d) {
    Require(s.strides[d].value() > 0 && s.dilations[d].value() > 0,
            "strides and dilations must be positive");
    const Expr& size = x.shape()[d + 2];
    const Expr full = (size - 1) * s.strides[d] + (kernel[d] - 1) * s.dilations[d] + 1 +
                      n.Ints("output_padding", rank, 0)[d];
    const auto [before, output] = TransposedCrop(n, d, rank, full, size * s.strides[d]);
    Require(ProveAtMost(0, before), "pads must not be negative");
    s.before.push_back(before);
    s.output.push_back(output);
    is_even &= s.strides[d] == 1 || (s.dilations[d] == 1 && Mod(kernel[d], s.strides[d]) == 0);
  }
  const Expr per_group = filter.shape()[1];
  const Expr depth = FloorDiv(filter.shape()[0], groups);
  const Exprs i = Variables("i", 2 * rank + 2);
  const Exprs r = Variables("r", is_even ? rank + 1 : 1);
  const Expr channel = groups == 1 ? r.back() : FloorDiv(i.back(), per_group) * depth + r.back();
  Exprs left = Image(i[0], channel, Part(i, 1, rank + 1));
  Exprs right = Image(channel, groups == 1 ? i.back() : Mod(i.back(), per_group),
                      Part(i, rank + 1, 2 * rank + 1));
  Exprs extents;
  for (int64_t d = 0; is_even && d < rank; ++d) {
    left[2 + d] = left[2 + d] - r[d] * s.dilations[d];
    right[2 + d] = right[2 + d] + r[d] * s.strides[d];
    extents.push_back(FloorDiv(kernel[d], s.strides[d]));
  }
  extents.push_back(depth);
  const Exprs shape =
      is_even ? PhasedShape(s, x.shape()[0], per_group * groups)
              : Joined({{x.shape()[0]}, Spatial(x.shape()), kernel, {per_group * groups}});
  const Value products = ProductsWithFilter(
      n, x, filter, shape, rank + 1, {{"extents", extents}, {"left", left}, {"right", right}});
  return WithBias(n, is_even ? FromPhases(n, products, s) : OverlapAdd(n, products, s));
}

Value Col2Im(OnnxNode& n) {
  const Value x = n.In(0);
  const Exprs image = n.SizesIn(n.In(1), false);
  const Exprs block = n.SizesIn(n.Fit(n.In(2), {std::ssize(image)}), false);
  Require(x.rank() == 3, "the columns must have rank 3");
  const Expr channels = FloorDiv(x.shape()[1], Product(block));
  Sliding s = SlidingOf(n, Image(1, 1, image), block);
  const std::string message =
      Cat("columns of shape ", n.Show(x), " do not fit blocks of shape ",
          n.dimensions().Show(block), " in an image of shape ", n.dimensions().Show(image));
  n.dimensions().RequireEqual(n, x.shape()[1], channels * Product(block), message);
  n.dimensions().RequireEqual(n, x.shape()[2], Product(s.output), message);
  const int64_t rank = std::ssize(block);
  const Exprs i = Variables("i", 2 * rank + 2);
  const Value blocks =
      n.Remap(x, Joined({{x.shape()[0]}, s.output, block, {channels}}),
              {i[0], i.back() * Product(block) + Linearize(Part(i, rank + 1, 2 * rank + 1), block),
               Linearize(Part(i, 1, rank + 1), s.output)});
  s.output = image;
  return OverlapAdd(n, blocks, s);
}

// Returns whether every index, as a position in a tensor of `shape`, lies in its own element's
// window.
Real LieInWindows(OnnxNode& n, const Real& indices, const Exprs& shape, const Sliding& s) {
  const int64_t rank = std::ssize(shape);
  Real rest = indices;
  Real inside = indices.Like(0) <= indices;
  for (int64_t d = rank - 1; d >= 2; rest = rest / rest.Sized(shape[d--])) {
    const Real start =
        CountAlong(n, indices.value.shape()[d], d, rank) * rest.Sized(s.strides[d - 2]) -
        rest.Sized(s.before[d - 2]);
    const Real offset = rest.With(Op::kRem, rest.Sized(shape[d])) - start;
    inside = inside & (rest.Like(0) <= offset) & (offset < rest.Sized(s.kernel[d - 2]));
  }
  return inside.Reduced(Op::kMin, AxisRange(0, rank));
}

// With `output_shape`, MaxPool's indices are positions in that shape, and ONNX Runtime and PyTorch
// read them so. ONNX's reference reads them as positions in the shape that it infers, and pads the
// result. That reading is taken only if it alone puts every index in its own window.
Value MaxUnpool(OnnxNode& n) {
  const Value x = n.In(0);
  const int64_t rank = std::ssize(Spatial(x.shape()));
  const Exprs pads = ToExprs(n.Ints("pads", 2 * rank, 0));
  const Sliding s{ToExprs(n.Ints("kernel_shape", rank, 1)),
                  ToExprs(n.Ints("strides", rank, 1)),
                  {},
                  Part(pads, 0, rank)};
  Exprs inferred = x.shape();
  for (int64_t d = 0; d < rank; ++d)
    inferred[d + 2] = (inferred[d + 2] - 1) * s.strides[d] + s.kernel[d] - pads[d] - pads[d + rank];
  const Exprs shape = n.HasInput(2) ? n.SizesIn(n.Fit(n.In(2), {x.rank()}), false) : inferred;
  Real indices{&n, n.Fit(AsIndices(n, n.In(1)), x.shape())};
  if (shape != inferred) {
    Real moved = indices.Like(0);
    for (int64_t d = 0; d < x.rank(); ++d) {
      const Real along = (indices / indices.Sized(Product(Part(inferred, d + 1, x.rank()))))
                             .With(Op::kRem, indices.Sized(inferred[d]));
      moved = moved * indices.Sized(shape[d]) + along;
    }
    const Real as_inferred =
        LieInWindows(n, indices, inferred, s) & LieInWindows(n, indices, shape, s).Of(Op::kNot);
    indices = as_inferred.Then(moved, indices);
  }
  const Exprs count = {x.type().elements()};
  return n.Reshape(PutAlong(n, n.Broadcast(n.Scalar(x, 0), {Product(shape)}),
                            indices.Shaped(count).value, n.Reshape(x, count), 0),
                   shape);
}

}  // namespace

std::vector<OpRow> TransposedOps() {
  return {
      {"Col2Im", Col2Im, ".kk"}, {"ConvTranspose", ConvTranspose}, {"MaxUnpool", MaxUnpool, "..k"}};
}

}  // namespace kiln::compiler
