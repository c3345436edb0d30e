// Non-maximum suppression.

#include <array>
#include <limits>

#include "compiler/onnx/indexing.h"
#include "compiler/onnx/op_table.h"
#include "compiler/onnx/regions.h"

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

// Each iteration selects the best remaining box, for every image and class at once.
Value NonMaxSuppression(OnnxNode& outer) {
  const Value all_scores = outer.In(1);
  Require(all_scores.rank() == 3, "the scores must have rank 3");
  const Exprs& shape = all_scores.shape();
  const Value boxes = outer.Fit(outer.In(0), {shape[0], shape[2], 4});
  const Expr most = outer.HasInput(2) ? outer.SizeIn(outer.In(2), false) : 0;
  const Value threshold =
      outer.HasInput(3) ? outer.Reshape(outer.In(3), {}) : outer.Scalar(boxes, 0);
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

}  // namespace

std::vector<OpRow> DetectionOps() { return {{"NonMaxSuppression", NonMaxSuppression, "..k"}}; }

}  // namespace kiln::compiler
