// Determinants and distances.

#include "compiler/operators/formula.h"
#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"
#include "compiler/operators/regions.h"

namespace kiln::compiler {
namespace {

// Gaussian elimination with partial pivoting, on all the matrices at once.
Value Det(OnnxNode& outer) {
  const Value x = outer.In(0);
  Require(x.rank() >= 2, "the input must be a square matrix, or a batch of them");
  const Exprs batch = Part(x.shape(), 0, x.rank() - 2);
  const Expr size = x.shape().back();
  const Value square = outer.Cast(outer.Fit(x, Joined({batch, {size, size}})), WorkingType(x));
  const Exprs shape = {Product(batch), size, size};
  const Values start = {outer.Reshape(square, shape),
                        outer.Broadcast(outer.Scalar(square, 1), {shape[0], 1, 1})};
  if (size == 0) return outer.Cast(outer.Reshape(start[1], batch), x.element());
  const Values results =
      BuildLoop(outer, size, 1, start, [&](Body& body, const Expr& step, const Values& state) {
        OnnxNode& n = body.node();
        const Real matrix{&n, state[0]};
        const Real row = CountAlong(n, size, 1, 3);
        const Real here = row.Sized(step);
        const Real sizes = (row < here).Then(matrix.Like(-1), matrix.At(2, step).Of(Op::kAbs));
        const Real chosen{&n, PlaceOfExtreme(n, Op::kMax, sizes.value, 1)};
        const Real top{&n, Unchecked(TakeAlong(n, matrix.value,
                                               n.Broadcast(chosen.value, {shape[0], 1, size}), 1))};
        const Real pivot = top.At(2, step);
        // The row at `step` moves to the pivot's place. Rows up to `step` are not read again.
        const Real rest = (row == chosen).Then(matrix.At(1, step), matrix);
        const Real factor = (pivot == pivot.Like(0)).Then(pivot, rest.At(2, step) / pivot);
        return Iteration{{(rest - factor * top).value,
                          (Real{&n, state[1]} * (chosen == here).Then(pivot, pivot * -1)).value}};
      });
  return outer.Cast(outer.Reshape(results[1], batch), x.element());
}

Value CDist(OnnxNode& n) {
  const std::string metric = n.String("metric", "sqeuclidean");
  Require(metric == "sqeuclidean" || metric == "euclidean", "there is no metric '", metric, "'");
  Require(n.In(0).rank() == 2 && n.In(1).rank() == 2, "the inputs must be matrices");
  const Exprs& shape = n.In(0).shape();
  const Real others{&n, n.Fit(n.In(1), {n.In(1).shape()[0], shape[1]})};
  const Real difference = Real{&n, n.In(0)}.Shaped({shape[0], 1, shape[1]}) - others;
  const Real squares =
      (difference * difference).Reduced(Op::kAdd, {2}).Shaped({shape[0], n.In(1).shape()[0]});
  return (metric == "euclidean" ? squares.Of(Op::kSqrt) : squares).value;
}

}  // namespace

std::vector<OpRow> LinearAlgebraOps() { return {{"Det", Det}, {"com.microsoft.CDist", CDist}}; }

}  // namespace kiln::compiler
