// Operators that move, select or make elements without computing on them.

#include <algorithm>
#include <cmath>

#include "compiler/ir/verify.h"
#include "compiler/onnx/op_table.h"
#include "compiler/onnx/tensor_proto.h"

namespace kiln {
namespace {

constexpr ElementType kInt64 = ElementType::kInt64;

Exprs Part(const Exprs& shape, int64_t first, int64_t end) {
  return {shape.begin() + first, shape.begin() + end};
}

Exprs Joined(std::initializer_list<Exprs> parts) {
  Exprs all;
  for (const Exprs& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Value Shape(OnnxNode& n) {
  const int64_t rank = n.In(0).rank();
  const auto clamped = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = clamped(n.Int("start", 0));
  return n.Integers(Part(n.In(0).shape(), start, std::max(start, clamped(n.Int("end", rank)))));
}

Value Size(OnnxNode& n) { return n.Iota({}, n.In(0).type().elements()); }

Value ConstantOfShape(OnnxNode& n) {
  Tensor value = Tensor::Zeros(ElementType::kFloat32, {});
  if (n.Has("value")) value = n.Get("value").tensor.value_or(Tensor());
  Require(value.data.size() == 1, "the value must have one element");
  return n.Broadcast(n.Constant(Tensor::Scalar(value.type, value.data[0])),
                     ToExprs(n.KnownIntegers(0)));
}

Value Range(OnnxNode& n) {
  const ElementType type = n.In(0).element();
  if (IsInteger(type)) {
    const Expr start = n.KnownInteger(0);
    const Expr span = n.KnownInteger(1) - start;
    const int64_t step = n.KnownInteger(2);
    Require(step != 0, "the step is zero");
    const Expr count = step > 0 ? CeilDiv(span, step) : CeilDiv(0 - span, Expr(0) - step);
    return n.Cast(n.Iota({Max(count, 0)}, start + Expr::Variable("i0") * step), type);
  }
  const auto real = [&](size_t input) {
    Require(n.Known(input).data.size() == 1 && n.In(input).element() == type,
            "the inputs must be scalars of one type");
    return n.Known(input).data[0].real;
  };
  const double count = std::ceil((real(1) - real(0)) / real(2));
  Require(std::abs(count) <= kMaxElements, "the range has no end, or too many elements");
  const Value steps = n.Iota({static_cast<int64_t>(std::max(count, 0.0))}, Expr::Variable("i0"));
  return n.Add(n.Mul(n.Cast(steps, type), n.In(2)), n.In(0));
}

Value Reshape(OnnxNode& n) {
  const Value x = n.In(0);
  Exprs shape = ToExprs(n.KnownIntegers(1));
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] != 0 || n.Flag("allowzero")) continue;
    Require(d < x.rank(), "dimension ", d, " is to be copied from a tensor of rank ", x.rank());
    shape[d] = x.shape()[d];
  }
  if (const auto open = std::ranges::find(shape, Expr(-1)); open != shape.end()) {
    *open = 1;
    *open = FloorDiv(x.type().elements(), Product(shape));
  }
  return n.Reshape(x, shape);
}

Value Flatten(OnnxNode& n) {
  const Value x = n.In(0);
  const int64_t axis =
      n.Int("axis", 1) == x.rank() ? x.rank() : NormalAxis(n.Int("axis", 1), x.rank());
  return n.Reshape(x,
                   {Product(Part(x.shape(), 0, axis)), Product(Part(x.shape(), axis, x.rank()))});
}

Value Squeeze(OnnxNode& n) {
  const Value x = n.In(0);
  const Axes axes = NormalAxes(n.IntegersFrom("axes", 1).value_or(Axes()), x.rank());
  Exprs shape;
  for (int d = 0; d < x.rank(); ++d) {
    const bool drop =
        axes.empty() ? x.shape()[d].value() == 1 : std::ranges::binary_search(axes, d);
    Require(!drop || x.shape()[d] == 1, "cannot squeeze axis ", d, " of the shape ", x.shape());
    if (!drop) shape.push_back(x.shape()[d]);
  }
  return n.Reshape(x, shape);
}

Value Unsqueeze(OnnxNode& n) {
  const Axes axes = n.IntegersFrom("axes", 1).value_or(Axes());
  Exprs shape = n.In(0).shape();
  for (const int64_t axis : NormalAxes(axes, std::ssize(shape) + std::ssize(axes)))
    shape.insert(shape.begin() + axis, 1);
  return n.Reshape(n.In(0), shape);
}

Value Transpose(OnnxNode& n) {
  Axes reversed = AxisRange(0, n.In(0).rank());
  std::ranges::reverse(reversed);
  return n.Transpose(n.In(0), n.Has("perm") ? n.Get("perm").integers : reversed);
}

Value Expand(OnnxNode& n) {
  return n.Broadcast(n.In(0), BroadcastShapes(n.In(0).shape(), ToExprs(n.KnownIntegers(1))));
}

Value Tile(OnnxNode& n) {
  const std::vector<int64_t> repeats = n.KnownIntegers(1);
  Exprs shape = n.In(0).shape();
  Require(repeats.size() == shape.size(), "there must be one repeat for each axis");
  Exprs index = Variables("i", shape.size());
  for (size_t d = 0; d < shape.size(); ++d) {
    if (repeats[d] != 1) index[d] = Mod(index[d], shape[d]);
    shape[d] = shape[d] * repeats[d];
  }
  return n.Remap(n.In(0), shape, index);
}

Value Concat(OnnxNode& n) {
  return n.Concat(n.inputs(), NormalAxis(n.Int("axis"), n.In(0).rank()));
}

Values Split(OnnxNode& n) {
  const Value x = n.In(0);
  const int64_t axis = NormalAxis(n.Int("axis", 0), x.rank());
  const Expr& whole = x.shape()[axis];
  Exprs sizes = ToExprs(n.IntegersFrom("split", 1).value_or(Axes()));
  if (sizes.empty()) {
    sizes.assign(n.output_count(), CeilDiv(whole, n.output_count()));
    sizes.back() = whole - sizes[0] * (n.output_count() - 1);
  }
  Values parts;
  Expr start;
  for (const Expr& size : sizes) {
    parts.push_back(n.Slice(x, axis, start, size));
    start = start + size;
  }
  Require(start == whole && parts.size() == n.output_count(), "cannot split ", whole, " into ",
          n.output_count(), " parts of ", sizes);
  return parts;
}

Value Slice(OnnxNode& n) {
  Value x = n.In(0);
  const Axes starts = n.IntegersFrom("starts", 1).value_or(Axes());
  const Axes ends = n.IntegersFrom("ends", 2).value_or(Axes());
  const Axes axes = n.IntegersFrom("axes", 3).value_or(AxisRange(0, std::ssize(starts)));
  const Axes steps = n.IntegersFrom("steps", 4).value_or(Axes(starts.size(), 1));
  Require(ends.size() == starts.size() && steps.size() == starts.size() &&
              NormalAxes(axes, x.rank()).size() == starts.size(),
          "starts, ends, axes and steps differ in length");
  for (size_t k = 0; k < starts.size(); ++k) {
    const int64_t axis = NormalAxis(axes[k], x.rank());
    const Expr size = x.shape()[axis];
    const int64_t step = std::clamp(steps[k], -kMaxElements, kMaxElements);
    Require(step != 0, "a step is zero");
    const Expr last = step > 0 ? size : size - 1;
    const auto place = [&](int64_t given, int64_t least) {
      return Min(Max(given < 0 ? size + given : Expr(given), least), last);
    };
    const Expr start = place(starts[k], 0);
    const Expr end = place(ends[k], step > 0 ? 0 : -1);
    x = n.Slice(x, axis, start,
                Max(CeilDiv(step > 0 ? end - start : start - end, std::abs(step)), 0), step);
  }
  return x;
}

Value Pad(OnnxNode& n) {
  const Value x = n.In(0);
  const Axes pads = n.IntegersFrom("pads", 1).value_or(Axes());
  const Axes axes = n.HasInput(3) ? n.KnownIntegers(3) : AxisRange(0, x.rank());
  Require(pads.size() == 2 * NormalAxes(axes, x.rank()).size(),
          "there must be two pads for each axis");
  Exprs before(x.rank());
  Exprs after(x.rank());
  for (size_t k = 0; k < axes.size(); ++k) {
    before[NormalAxis(axes[k], x.rank())] = pads[k];
    after[NormalAxis(axes[k], x.rank())] = pads[k + axes.size()];
  }
  const std::string mode = n.String("mode", "constant");
  if (mode == "constant")
    return n.Pad(x, before, after,
                 n.HasInput(2) ? n.Reshape(n.In(2), {}) : n.Parameter("value", 0));
  Require(mode == "edge" || mode == "wrap" || mode == "reflect", "there is no mode '", mode, "'");
  Exprs shape = x.shape();
  Exprs index = Variables("i", x.rank());
  for (int d = 0; d < x.rank(); ++d) {
    if (before[d] == 0 && after[d] == 0) continue;
    // Negative pads cut first; what is left is then extended.
    const Expr cut = Max(0 - before[d], 0);
    const Expr size = shape[d] - cut + Min(after[d], 0);
    Require(!size.is_constant() || size.value() > 0, "cannot extend an empty axis");
    const Expr at = index[d] - Max(before[d], 0);
    const Expr period = size * 2 - 2;
    if (mode == "edge") index[d] = cut + Min(Max(at, 0), size - 1);
    if (mode == "wrap") index[d] = cut + Mod(at, size);
    if (mode == "reflect") index[d] = cut + Min(Mod(at, period), period - Mod(at, period));
    shape[d] = shape[d] + before[d] + after[d];
  }
  return n.Remap(x, shape, index);
}

Value Indices(OnnxNode& n) {
  Require(IsInteger(n.In(1).element()), "indices must be integers, not ", n.In(1).element());
  return n.Cast(n.In(1), kInt64);
}

Value MakeGather(OnnxNode& n, Values indices, const Exprs& shape, const Exprs& index,
                 const Exprs& limits) {
  indices.insert(indices.begin(), n.In(0));
  return n.Make(Op::kGather, indices, {n.In(0).element(), shape},
                {{"index", index}, {"limits", limits}});
}

Value Gather(OnnxNode& n) {
  const Exprs& data = n.In(0).shape();
  const int64_t rank = n.In(0).rank();
  const int64_t axis = NormalAxis(n.Int("axis", 0), rank);
  const Value indices = Indices(n);
  const Exprs shape = Joined({Part(data, 0, axis), indices.shape(), Part(data, axis + 1, rank)});
  const Exprs i = Variables("i", shape.size());
  const Exprs index =
      Joined({Part(i, 0, axis), Variables("g", 1), Part(i, axis + indices.rank(), std::ssize(i))});
  return MakeGather(n, {n.Reshape(indices, Joined({indices.shape(), Exprs(rank - axis - 1, 1)}))},
                    shape, index, {data[axis]});
}

Value GatherElements(OnnxNode& n) {
  const Exprs& data = n.In(0).shape();
  const int64_t axis = NormalAxis(n.Int("axis", 0), n.In(0).rank());
  const Value indices = Indices(n);
  bool fits = indices.rank() == data.size();
  for (size_t d = 0; fits && d < data.size(); ++d)
    fits = d == axis || indices.shape()[d].value() <= data[d].value();
  Require(fits, "indices of shape ", indices.shape(), " do not fit data of shape ", data);
  Exprs index = Variables("i", data.size());
  index[axis] = Expr::Variable("g0");
  return MakeGather(n, {indices}, indices.shape(), index, {data[axis]});
}

Value GatherND(OnnxNode& n) {
  const Exprs& data = n.In(0).shape();
  const int64_t rank = n.In(0).rank();
  const Value indices = Indices(n);
  const int64_t batch = n.Int("batch_dims", 0);
  const int64_t outer = indices.rank() - 1;
  const int64_t depth = outer < 0 ? 0 : indices.shape().back().value();
  Require(batch >= 0 && batch <= outer && depth >= 1 && depth <= rank - batch &&
              Part(data, 0, batch) == Part(indices.shape(), 0, batch),
          "indices of shape ", indices.shape(), " do not fit data of shape ", data);
  const Exprs slice = Part(data, batch + depth, rank);
  const Exprs shape = Joined({Part(indices.shape(), 0, outer), slice});
  Values coordinates;
  for (int64_t k = 0; k < depth; ++k) {
    coordinates.push_back(n.Reshape(n.Slice(indices, outer, k, 1),
                                    Joined({Part(shape, 0, outer), Exprs(slice.size(), 1)})));
  }
  const Exprs i = Variables("i", shape.size());
  return MakeGather(
      n, coordinates, shape,
      Joined({Part(i, 0, batch), Variables("g", depth), Part(i, outer, std::ssize(i))}),
      Part(data, batch, batch + depth));
}

// Column minus row, for a matrix with the last two dimensions of `x`.
Value Diagonal(OnnxNode& n, Value x) {
  Require(x.rank() >= 2, "the input must be a matrix");
  return n.Iota(Part(x.shape(), x.rank() - 2, x.rank()),
                Expr::Variable("i1") - Expr::Variable("i0"));
}

Value Trilu(OnnxNode& n) {
  const Value diagonal = Diagonal(n, n.In(0));
  const Value k = n.HasInput(1) ? n.Reshape(n.In(1), {}) : n.Scalar(diagonal, 0);
  const Value zeroed = n.Flag("upper", true) ? n.Less(diagonal, k) : n.Less(k, diagonal);
  return n.Select(zeroed, n.Scalar(n.In(0), 0), n.In(0));
}

Value EyeLike(OnnxNode& n) {
  const Value ones = n.Map(Op::kEqual, {Diagonal(n, n.In(0)), n.Iota({}, n.Int("k", 0))});
  return n.Cast(
      ones, n.Has("dtype") ? ElementTypeOf(static_cast<int>(n.Int("dtype"))) : n.In(0).element());
}

Value OneHot(OnnxNode& n) {
  const Tensor& given = n.Known(1);
  Require(given.data.size() == 1 && n.In(2).shape() == Exprs{2},
          "it takes one depth and two values");
  const int64_t depth = FromReal(kInt64, ToReal(given.type, given.data[0])).integer;
  Exprs shape = n.In(0).shape();
  const int64_t axis = NormalAxis(n.Int("axis", -1), std::ssize(shape) + 1);
  shape.insert(shape.begin() + axis, 1);
  Value index = n.Reshape(n.Cast(n.In(0), kInt64), shape);
  index = n.Select(n.Less(index, n.Scalar(index, 0)), n.Add(index, n.Iota({}, depth)), index);
  const Value place =
      n.Iota(Joined({{depth}, Exprs(shape.size() - axis - 1, 1)}), Expr::Variable("i0"));
  return n.Select(n.Map(Op::kEqual, {index, place}), n.Slice(n.In(2), 0, 1, 1),
                  n.Slice(n.In(2), 0, 0, 1));
}

int64_t BlockSize(OnnxNode& n) {
  Require(n.In(0).rank() == 4 && n.Int("blocksize") > 0,
          "it takes an input of rank 4 and a positive block size");
  return n.Int("blocksize");
}

Value DepthToSpace(OnnxNode& n) {
  const Expr b = BlockSize(n);
  const Exprs& s = n.In(0).shape();
  const Expr channels = FloorDiv(s[1], b * b);
  const Value moved =
      n.String("mode", "DCR") == "DCR"
          ? n.Transpose(n.Reshape(n.In(0), {s[0], b, b, channels, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
          : n.Transpose(n.Reshape(n.In(0), {s[0], channels, b, b, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  return n.Reshape(moved, {s[0], channels, s[2] * b, s[3] * b});
}

Value SpaceToDepth(OnnxNode& n) {
  const Expr b = BlockSize(n);
  const Exprs& s = n.In(0).shape();
  const Expr height = FloorDiv(s[2], b);
  const Expr width = FloorDiv(s[3], b);
  const Value moved =
      n.Transpose(n.Reshape(n.In(0), {s[0], s[1], height, b, width, b}), {0, 3, 5, 1, 2, 4});
  return n.Reshape(moved, {s[0], s[1] * b * b, height, width});
}

}  // namespace

std::vector<OpRow> MovementOps() {
  return {
      {"Concat", Concat},
      {"ConstantOfShape", ConstantOfShape, "k"},
      {"DepthToSpace", DepthToSpace},
      {"Expand", Expand, ".k"},
      {"EyeLike", EyeLike, "t"},
      {"Flatten", Flatten},
      {"Gather", Gather},
      {"GatherElements", GatherElements},
      {"GatherND", GatherND},
      {"OneHot", OneHot, ".k"},
      {"Pad", Pad, ".k.k"},
      {"Range", Range, "kkk"},
      {"Reshape", Reshape, ".k"},
      {"Shape", Shape, "t"},
      {"Size", Size, "t"},
      {"Slice", Slice, ".kkkk"},
      {"SpaceToDepth", SpaceToDepth},
      {"Split", Split, ".k"},
      {"Squeeze", Squeeze, ".k"},
      {"Tile", Tile, ".k"},
      {"Transpose", Transpose},
      {"Trilu", Trilu},
      {"Unsqueeze", Unsqueeze, ".k"},
  };
}

}  // namespace kiln
