#include "compiler/operators/indexing.h"

#include <utility>

#include "protocol/bundle/routines.h"

namespace kiln::compiler {
namespace {

Attributes AlongOneAxis(OnnxNode& n, Value data, Value indices, int64_t axis) {
  const std::string message =
      Cat("indices of shape ", n.Show(indices), " do not fit data of shape ", n.Show(data));
  Require(indices.rank() == data.rank(), message);
  for (int d = 0; d < data.rank(); ++d) {
    if (d != axis) n.RequireAtMost(indices.shape()[d], data.shape()[d], message);
  }
  return {{"index", Resized(Variables("i", data.rank()), axis, Expr::Variable("g0"))},
          {"limits", Exprs{data.shape()[axis]}}};
}

}  // namespace

Value AsIndices(OnnxNode& n, Value indices) {
  Require(IsInteger(indices.element()), "indices must be integers, not ", indices.element());
  return n.Cast(indices, kInt64);
}

Value Take(OnnxNode& n, Value data, Value indices, int64_t axis) {
  const int64_t rank = data.rank();
  const Exprs shape =
      Joined({Part(data.shape(), 0, axis), indices.shape(), Part(data.shape(), axis + 1, rank)});
  const Exprs i = Variables("i", shape.size());
  const Exprs index =
      Joined({Part(i, 0, axis), Variables("g", 1), Part(i, axis + indices.rank(), std::ssize(i))});
  const Value spread =
      n.Reshape(AsIndices(n, indices), Joined({indices.shape(), Exprs(rank - axis - 1, 1)}));
  return n.Make(Op::kGather, {data, spread}, {data.element(), shape},
                {{"index", index}, {"limits", Exprs{data.shape()[axis]}}});
}

Value TakeAlong(OnnxNode& n, Value data, Value indices, int64_t axis) {
  Attributes attributes = AlongOneAxis(n, data, indices, axis);
  return n.Make(Op::kGather, {data, AsIndices(n, indices)}, {data.element(), indices.shape()},
                std::move(attributes));
}

Value PutAlong(OnnxNode& n, Value data, Value indices, Value updates, int64_t axis, Op combiner) {
  Attributes attributes = AlongOneAxis(n, data, indices, axis);
  attributes["combiner"] = Cat(combiner);
  return n.Make(Op::kScatter, {data, n.Fit(updates, indices.shape()), AsIndices(n, indices)},
                data.type().Plain(), std::move(attributes));
}

Value Unchecked(Value indexed) {
  indexed.node->attributes["clamps"] = Expr(1);
  return indexed;
}

Value CountedRows(OnnxNode& n, Value result, int64_t width) {
  const Expr count = n.dimensions().Read(n, result, 0, false);
  return n.Remap(result, {count, width}, {Linearize(Variables("i", 2), {count, width}) + 1});
}

// Without routines, this scatters each true element's index to its rank among the true ones. The
// false elements all go to one spare element at the end, which is sliced off.
Value TruePlaces(OnnxNode& n, Value mask) {
  const Expr size = mask.shape()[0];
  if (n.knowledge().model.has_routines && n.knowledge().values.Find(mask) == nullptr) {
    const Value places = CountedRows(
        n, n.Routine({protocol::kCompactRoutine, {size}}, {mask}, {kInt64, {size + 1}}), 1);
    return n.Reshape(places, {places.shape()[0]});
  }
  const Value ones = n.Cast(mask, kInt64);
  const Expr count = n.SizeIn(n.Reduce(Op::kAdd, ones, {0}), false);
  const Value rank = n.Sub(n.Scan(Op::kAdd, ones, 0), ones);
  const Value targets = n.Select(mask, rank, n.Iota({}, size));
  const Value places = n.Iota({size}, Expr::Variable("i0"));
  return n.Slice(Unchecked(PutAlong(n, n.Iota({size + 1}, 0), targets, places, 0)), 0, 0, count);
}

Values TrueCoordinates(OnnxNode& n, Value mask) {
  Value rest = TruePlaces(n, n.Reshape(mask, {mask.type().elements()}));
  Values coordinates(std::max(mask.rank(), 1));
  for (int d = mask.rank() - 1; d > 0; --d) {
    // Vectors have no integer division. A float64 one is exact for sizes below 2^40, once the
    // position is moved to the middle of its element.
    const Value size = n.Iota({}, mask.shape()[d]);
    const Value real = n.Cast(rest, ElementType::kFloat64);
    const Value quotient = n.Cast(
        n.Div(n.Add(real, n.Scalar(real, 0.5)), n.Cast(size, ElementType::kFloat64)), kInt64);
    coordinates[d] = n.Sub(rest, n.Mul(quotient, size));
    rest = quotient;
  }
  coordinates[0] = rest;
  return coordinates;
}

Value PlaceOfExtreme(OnnxNode& n, Op combiner, Value x, int64_t axis, bool last) {
  n.RequireAtMost(1, x.shape()[axis], "the axis must not be empty");
  return n.Make(Op::kArgReduce, {x}, {kInt64, Resized(x.shape(), axis, 1)},
                {{"combiner", Cat(combiner)}, {"axes", Exprs{axis}}, {"last", Expr(last ? 1 : 0)}});
}

}  // namespace kiln::compiler
