// Operators of object detectors: non-maximum suppression, and pooling over regions.

#include <array>
#include <functional>
#include <limits>

#include "compiler/operators/formula.h"
#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"
#include "compiler/operators/regions.h"
#include "protocol/bundle/routines.h"

namespace kiln::compiler {
namespace {

// The low and the high coordinate of each box, along each of the two axes.
using Boxes = std::array<std::array<Value, 2>, 2>;

// Splits `boxes` into its four coordinates, each of shape [batch, 1, box].
Boxes SidesOf(OnnxNode& n, Value boxes) {
  const auto column = [&](int k) {
    return n.Reshape(n.Slice(boxes, 2, k, 1), {boxes.shape()[0], 1, boxes.shape()[1]});
  };
  Boxes sides;
  for (int axis = 0; axis < 2; ++axis) {
    const Value a = column(axis);
    const Value b = column(axis + 2);
    if (n.Flag("center_point_box")) {
      const Value half = n.Mul(b, n.Scalar(b, 0.5));
      sides[axis] = {n.Sub(a, half), n.Add(a, half)};
    } else {
      sides[axis] = {n.Map(Op::kMin, {a, b}), n.Map(Op::kMax, {a, b})};
    }
  }
  return sides;
}

Value Overlap(OnnxNode& n, const Boxes& a, const Boxes& b) {
  const auto area = [&](const Boxes& box) {
    const Value height = n.Sub(box[0][1], box[0][0]);
    return n.Mul(height, n.Sub(box[1][1], box[1][0]));
  };
  Boxes shared;
  for (int axis = 0; axis < 2; ++axis) {
    const Value low = n.Map(Op::kMax, {a[axis][0], b[axis][0]});
    shared[axis] = {low, n.Map(Op::kMax, {low, n.Map(Op::kMin, {a[axis][1], b[axis][1]})})};
  }
  const Value both = area(shared);
  const Value first = area(a);
  return n.Div(both, n.Sub(n.Add(first, area(b)), both));
}

Value SuppressByRoutine(OnnxNode& n, const Values& operands, const Expr& most) {
  const Exprs& shape = operands[1].shape();
  const Expr rows = shape[0] * shape[1];
  n.RequireAtMost(shape[2], std::numeric_limits<uint32_t>::max(), "there are too many boxes");
  const Builder::RoutineCall call{
      protocol::kSuppressRoutine,
      {shape[1], shape[2], most, n.Flag("center_point_box") ? 1 : 0, n.HasInput(4) ? 1 : 0},
      rows,
      shape[2] * protocol::kSuppressScratchPerBox + protocol::kSuppressScratchBase};
  const Value kept = n.Routine(call, operands, {kInt64, {rows, most + 1}});
  return CountedRows(n,
                     n.Routine({protocol::kListBoxesRoutine, {rows, shape[1], most}}, {kept},
                               {kInt64, {rows * most * 3 + 1}}),
                     3);
}

// Without routines, each iteration of a loop selects the best remaining box, for every image and
// class at once.
Value NonMaxSuppression(OnnxNode& outer) {
  const Value all_scores = outer.In(1);
  Require(all_scores.rank() == 3, "the scores must have rank 3");
  const Exprs& shape = all_scores.shape();
  const Value boxes = outer.Fit(outer.In(0), {shape[0], shape[2], 4});
  const Expr most =
      outer.HasInput(2) ? Max(Min(outer.SizeIn(outer.In(2), false), kMaxElements), 0) : 0;
  const Value threshold =
      outer.HasInput(3) ? outer.Reshape(outer.In(3), {}) : outer.Scalar(boxes, 0);
  if (outer.knowledge().model.has_routines && boxes.element() == ElementType::kFloat32) {
    const Value least = outer.HasInput(4) ? outer.Reshape(outer.In(4), {}) : threshold;
    for (const Value operand : {all_scores, threshold, least})
      Require(operand.element() == boxes.element(),
              "the boxes, the scores and the thresholds must all be float32");
    return SuppressByRoutine(outer, {boxes, all_scores, threshold, least}, Min(most, shape[2]));
  }
  const Value candidates = outer.HasInput(4)
                               ? outer.Less(outer.Reshape(outer.In(4), {}), all_scores)
                               : outer.Map(Op::kEqual, {all_scores, all_scores});
  if (shape[2] == 0) return outer.Iota({0, 3}, 0);

  const Values results = BuildLoop(
      outer, Min(most, shape[2]), 1, {candidates},
      [&](Body& body, const Expr& /*counter*/, const Values& carried) {
        OnnxNode& n = body.node();
        const Value left = carried[0];
        const Value scores = n.Map(
            Op::kMax,
            {body.Capture(all_scores), n.Scalar(all_scores, std::numeric_limits<float>::lowest())});
        const Value best = PlaceOfExtreme(
            n, Op::kMax,
            n.Select(left, scores, n.Scalar(scores, -std::numeric_limits<double>::infinity())), 2);
        const Boxes each = SidesOf(n, body.Capture(boxes));
        Boxes kept = each;
        for (auto& axis : kept) {
          for (Value& side : axis) side = TakeAlong(n, n.Broadcast(side, shape), best, 2);
        }
        const Value is_best = n.Map(Op::kEqual, {best, n.Iota({shape[2]}, Expr::Variable("i0"))});
        const Value overlap = Overlap(n, each, kept);
        const Value gone = n.Map(Op::kOr, {is_best, n.Less(body.Capture(threshold), overlap)});
        const Value next = n.Map(Op::kAnd, {left, n.Map(Op::kNot, {gone})});
        return Iteration{{next},
                         {best, n.Reduce(Op::kMax, left, {2})},
                         n.SizeIn(n.Reduce(Op::kMax, next, {0, 1, 2}))};
      });

  const auto by_class = [&](Value stacked) {
    return outer.Transpose(outer.Reshape(stacked, Part(stacked.shape(), 0, 3)), {1, 2, 0});
  };
  Values columns = TrueCoordinates(outer, by_class(results[2]));
  for (Value& column : columns) column = outer.Reshape(column, {column.shape()[0], 1});
  const Value best = by_class(results[1]);
  columns[2] = outer.Reshape(outer.Call("GatherND", {best, outer.Concat(columns, 1)})[0],
                             columns[2].shape());
  return outer.Concat(columns, 1);
}

// The points at which RoiAlign reads the image along one axis. Each tensor has the axes [region,
// bin, sample, neighbour], where the two neighbours are the elements on either side of the sample.
struct RegionSamples {
  Real place;
  Real weight;
  // A region has fewer samples than the axis holds, if their number follows its size.
  Real is_used;
  Real count;  // For each region.
};

RegionSamples SamplesAlong(OnnxNode& n, const Real& regions, int64_t axis, int64_t bins) {
  const ElementType type = regions.value.element();
  const bool centred = n.String("coordinate_transformation_mode",
                                n.opset() >= 16 ? "half_pixel" : "") == "half_pixel";
  const auto edge = [&](int64_t column) {
    return regions.At(1, column).Shaped({regions.value.shape()[0], 1, 1, 1}) *
               n.Real("spatial_scale", 1) -
           (centred ? 0.5 : 0);
  };
  const Real start = edge(1 - axis);
  const Real length = edge(3 - axis) - start;
  const Real bin =
      (centred ? length : length.With(Op::kMax, start.Like(1))) / static_cast<double>(bins);
  const int64_t ratio = n.Int("sampling_ratio", 0);
  const Real count = ratio > 0 ? bin * 0 + static_cast<double>(ratio)
                               : bin.Of(Op::kCeil).With(Op::kMax, bin.Like(0));
  const Expr samples =
      ratio > 0 ? ratio : Max(n.SizeIn(count.Reduced(Op::kMax, {0}).As(kInt64).value, false), 1);
  const Real sample = CountAlong(n, samples, 2, 4, type);
  const Real given = start + CountAlong(n, bins, 1, 4, type) * bin + (sample + 0.5) * bin / count;
  const Real last = start.Sized(n.In(0).shape()[2 + axis] - 1);
  const Real at = given.Clamped(start.Like(0), last);
  const Real neighbour = CountAlong(n, 2, 3, 4, type);
  const Real fraction = at - at.Of(Op::kFloor);
  const Real is_used = sample < count;
  const Real is_inside = is_used & (start.Like(-1) <= given) & (given <= last + 1);
  return {(at.Of(Op::kFloor) + neighbour).With(Op::kMin, last).As(kInt64),
          is_inside.Then((neighbour < 1).Then(start.Like(1) - fraction, fraction), start.Like(0)),
          is_used, count};
}

// The image is read with its channels innermost, so that each sample is a contiguous row. The terms
// have the axes [region, bin row, bin column, vertical tap, horizontal tap, channel].
Value RoiAlign(OnnxNode& n) {
  const Value x = n.Cast(n.In(0), WorkingType(n.In(0)));
  const std::string mode = n.String("mode", "avg");
  const std::array bins = {n.Int("output_height", 1), n.Int("output_width", 1)};
  Require(x.rank() == 4 && n.In(1).rank() == 2,
          "the image must have rank 4, and the regions rank 2");
  Require((mode == "avg" || mode == "max") && bins[0] > 0 && bins[1] > 0,
          "the mode must be 'avg' or 'max', and the output's size positive");
  const Exprs& shape = x.shape();
  const Expr count = n.In(1).shape()[0];
  const Real regions{&n, n.Fit(n.Cast(n.In(1), x.element()), {count, 4})};
  const RegionSamples rows = SamplesAlong(n, regions, 0, bins[0]);
  const RegionSamples columns = SamplesAlong(n, regions, 1, bins[1]);
  const auto combined = [&](Op op, Real RegionSamples::* field,
                            const std::function<Real(Real)>& adjust = std::identity()) {
    const Exprs& down = rows.place.value.shape();
    const Exprs& across = columns.place.value.shape();
    const Real vertical = Real{&n, n.Broadcast((rows.*field).value, down)}.Shaped(
        {count, bins[0], 1, down[2] * 2, 1});
    return adjust(vertical).With(op, Real{&n, n.Broadcast((columns.*field).value, across)}.Shaped(
                                         {count, 1, bins[1], 1, across[2] * 2}));
  };
  const auto per_channel = [&](const Real& taps) {
    return taps.Shaped(Joined({taps.value.shape(), {1}}));
  };
  const Value starts = n.Iota({shape[0]}, Expr::Variable("i0") * shape[2]);
  const Real first_row =
      Real{&n, Take(n, starts, n.Fit(n.In(2), {count}), 0)}.Shaped({count, 1, 1, 1, 1});
  const Real places = combined(Op::kAdd, &RegionSamples::place, [&](const Real& row) {
    return (first_row + row) * row.Sized(shape[3]);
  });
  const Value pixels = n.Reshape(n.InRowMajor(n.Transpose(x, {0, 2, 3, 1})),
                                 {shape[0] * shape[2] * shape[3], shape[1]});
  const Real terms = Real{&n, Unchecked(Take(n, pixels, n.InRowMajor(places.value), 0))} *
                     per_channel(combined(Op::kMul, &RegionSamples::weight));
  const Real samples = (rows.count * columns.count).Shaped({count, 1, 1, 1, 1, 1});
  const Real pooled =
      mode == "avg"
          ? terms.Reduced(Op::kAdd, {3, 4}) / samples.With(Op::kMax, samples.Like(1))
          : (samples < 1)
                .Then(samples.Like(0),
                      per_channel(combined(Op::kAnd, &RegionSamples::is_used))
                          .Then(terms, terms.Like(-std::numeric_limits<double>::infinity()))
                          .Reduced(Op::kMax, {3, 4}));
  return n.Cast(n.Transpose(pooled.Shaped({count, bins[0], bins[1], shape[1]}).value, {0, 3, 1, 2}),
                n.In(0).element());
}

}  // namespace

std::vector<OpRow> DetectionOps() {
  return {{"NonMaxSuppression", NonMaxSuppression, "..k"}, {"RoiAlign", RoiAlign}};
}

}  // namespace kiln::compiler
