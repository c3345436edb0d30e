#include "compiler/onnx/indexing.h"

#include <utility>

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

// Scatters each true element's index to its rank among the true ones. The false elements all go to
// one spare element at the end, which is sliced off.
Value TruePlaces(OnnxNode& n, Value mask) {
  const Expr size = mask.shape()[0];
  const Value ones = n.Cast(mask, kInt64);
  const Expr count = n.SizeIn(n.Reduce(Op::kAdd, ones, {0}), false);
  const Value rank = n.Sub(n.Scan(Op::kAdd, ones, 0), ones);
  const Value targets = n.Select(mask, rank, n.Iota({}, size));
  const Value places = n.Iota({size}, Expr::Variable("i0"));
  return n.Slice(PutAlong(n, n.Iota({size + 1}, 0), targets, places, 0), 0, 0, count);
}

Values TrueCoordinates(OnnxNode& n, Value mask) {
  Value rest = TruePlaces(n, n.Reshape(mask, {mask.type().elements()}));
  Values coordinates(std::max(mask.rank(), 1));
  for (int d = mask.rank() - 1; d > 0; --d) {
    const Value size = n.Iota({}, mask.shape()[d]);
    coordinates[d] = n.Map(Op::kRem, {rest, size});
    rest = n.Div(rest, size);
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
