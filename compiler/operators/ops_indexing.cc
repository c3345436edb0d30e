// Operators that gather, scatter, scan or sort elements.

#include <algorithm>

#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"
#include "compiler/operators/regions.h"

namespace kiln::compiler {
namespace {

int64_t AxisOf(OnnxNode& n, int64_t otherwise) {
  return NormalAxis(n.Int("axis", otherwise), n.In(0).rank());
}
Value Flat(OnnxNode& n, Value x) { return n.Reshape(x, {x.type().elements()}); }
Value Counting(OnnxNode& n, Value x, int64_t axis) {
  return n.Iota(AlongAxis(x.shape()[axis], axis, x.rank()), Expr::Variable("i0"));
}

// A single constant index becomes a slice, which needs no check in the kernel and fuses as a view.
Value Gather(OnnxNode& n) {
  const Value x = n.In(0);
  const int64_t axis = AxisOf(n, 0);
  const Value indices = AsIndices(n, n.In(1));
  const Tensor* known =
      indices.type().elements() == 1 ? n.knowledge().values.Find(indices) : nullptr;
  if (known == nullptr) return Take(n, x, indices, axis);
  const int64_t index = std::clamp(known->data[0].integer, -kMaxElements - 1, kMaxElements);
  const Expr& size = x.shape()[axis];
  n.RequireAtMost(index < 0 ? -index : index + 1, size,
                  Cat("the index ", known->data[0].integer, " is out of range for a dimension of ",
                      n.dimensions().Show(size)));
  return n.Reshape(
      n.Slice(x, axis, index < 0 ? size + index : Expr(index), 1),
      Joined({Part(x.shape(), 0, axis), indices.shape(), Part(x.shape(), axis + 1, x.rank())}));
}

Value GatherElements(OnnxNode& n) { return TakeAlong(n, n.In(0), n.In(1), AxisOf(n, 0)); }

// The parts of a GatherND or a ScatterND, whose indices hold coordinates along their last axis.
struct Coordinates {
  Exprs shape;  // The shape of the elements that the indices select.
  Values operands;
  Attributes attributes;
};

Coordinates CoordinatesOf(OnnxNode& n, int64_t batch) {
  const Exprs& data = n.In(0).shape();
  const int64_t rank = n.In(0).rank();
  Value indices = AsIndices(n, n.In(1));
  const int64_t outer = indices.rank() - 1;
  const int64_t depth = outer < 0 ? 0 : n.Fixed(indices.shape().back(), 1, rank - batch);
  Require(batch >= 0 && batch <= outer && depth >= 1 && depth <= rank - batch, "indices of shape ",
          n.Show(indices), " do not fit data of shape ", n.Show(n.In(0)));
  indices = n.Fit(indices, Joined({Part(data, 0, batch), Part(indices.shape(), batch, outer + 1)}));
  const Exprs slice = Part(data, batch + depth, rank);
  Coordinates coordinates{Joined({Part(indices.shape(), 0, outer), slice}), {n.In(0)}};
  for (int64_t k = 0; k < depth; ++k) {
    coordinates.operands.push_back(
        n.Reshape(n.Slice(indices, outer, k, 1),
                  Joined({Part(indices.shape(), 0, outer), Exprs(slice.size(), 1)})));
  }
  const Exprs i = Variables("i", coordinates.shape.size());
  coordinates.attributes = {
      {"index", Joined({Part(i, 0, batch), Variables("g", depth), Part(i, outer, std::ssize(i))})},
      {"limits", Part(data, batch, batch + depth)}};
  return coordinates;
}

Value GatherND(OnnxNode& n) {
  const Coordinates at = CoordinatesOf(n, n.Int("batch_dims", 0));
  return n.Make(Op::kGather, at.operands, {n.In(0).element(), at.shape}, at.attributes);
}

Op ReductionOf(OnnxNode& n) {
  const std::string name = n.String("reduction", "none");
  const Op op = OpNamed(name).value_or(Op::kCopy);
  Require(name == "none" || IsCombiner(op), "there is no reduction '", name, "'");
  return op;
}

Value ScatterElements(OnnxNode& n) {
  return PutAlong(n, n.In(0), n.In(1), n.In(2), AxisOf(n, 0), ReductionOf(n));
}

Value ScatterND(OnnxNode& n) {
  Coordinates at = CoordinatesOf(n, 0);
  at.operands.insert(at.operands.begin() + 1, n.Fit(n.In(2), at.shape));
  at.attributes["combiner"] = Cat(ReductionOf(n));
  return n.Make(Op::kScatter, at.operands, n.In(0).type().Plain(), at.attributes);
}

Value TensorScatter(OnnxNode& n) {
  const Value cache = n.In(0);
  const int64_t axis = AxisOf(n, -2);
  Require(axis > 0 && n.In(1).rank() == cache.rank(),
          "the update must have the cache's rank, and the axis must not be the batch");
  const Value update = n.Fit(n.In(1), Resized(cache.shape(), axis, n.In(1).shape()[axis]));
  Value places = Counting(n, update, axis);
  if (n.HasInput(2))
    places = n.Add(places,
                   n.Reshape(AsIndices(n, n.In(2)), AlongAxis(cache.shape()[0], 0, cache.rank())));
  if (n.String("mode", "linear") == "circular")
    places = n.Call("Mod", {places, n.Iota({}, cache.shape()[axis])})[0];
  return PutAlong(n, cache, n.Broadcast(places, update.shape()), update, axis);
}

Value ReverseSequence(OnnxNode& n) {
  const Value x = n.In(0);
  const int64_t time = NormalAxis(n.Int("time_axis", 0), x.rank());
  const int64_t batch = NormalAxis(n.Int("batch_axis", 1), x.rank());
  const Value lengths =
      n.Reshape(AsIndices(n, n.In(1)), AlongAxis(x.shape()[batch], batch, x.rank()));
  const Value at = Counting(n, x, time);
  const Value mirrored = n.Sub(n.Sub(lengths, n.Scalar(at, 1)), at);
  return TakeAlong(n, x, n.Broadcast(n.Select(n.Less(at, lengths), mirrored, at), x.shape()), time);
}

template <Op kCombiner>
Value Cumulative(OnnxNode& n) {
  Require(n.In(1).type().elements() == 1, "the axis must be a single integer");
  const int64_t axis = n.AxesFrom("axis", 1, n.In(0).rank()).value_or(Axes()).at(0);
  const Expr size = n.In(0).shape()[axis];
  const auto oriented = [&](Value x) {
    return n.Flag("reverse") ? n.Slice(x, axis, size - 1, size, -1) : x;
  };
  Value x = oriented(n.In(0));
  const Exprs none(x.rank());
  if (n.Flag("exclusive"))
    x = n.Pad(x, Resized(none, axis, 1), Resized(none, axis, -1),
              n.Scalar(x, kCombiner == Op::kMul ? 1 : 0));
  return oriented(n.Scan(kCombiner, x, axis));
}

Values TopK(OnnxNode& n) {
  const Value x = n.In(0);
  const int64_t axis = AxisOf(n, -1);
  const Expr count = n.Has("k") ? n.Int("k") : n.SizeIn(n.In(1));
  n.RequireAtMost(
      count, x.shape()[axis],
      Cat("k must be at most the size of the axis, ", n.dimensions().Show(x.shape()[axis])));
  const Value places = n.Sort(x, axis, count, n.Flag("largest", true));
  return {Unchecked(TakeAlong(n, x, places, axis)), places};
}

Value NonZero(OnnxNode& n) {
  Values rows = TrueCoordinates(n, n.Cast(n.In(0), ElementType::kBool));
  for (Value& row : rows) row = n.Reshape(row, {1, row.shape()[0]});
  return n.Slice(n.Concat(rows, 0), 0, 0, n.In(0).rank());
}

Value Compress(OnnxNode& n) {
  Require(n.In(1).rank() == 1, "the condition must be a vector");
  const Value places = TruePlaces(n, n.In(1));
  return n.Has("axis") ? Take(n, n.In(0), places, AxisOf(n, 0))
                       : Take(n, Flat(n, n.In(0)), places, 0);
}

// Returns the positions of a matrix's rows in lexicographic order. Stable sorts by one column after
// another, from the last, give that.
Value OrderOfRows(OnnxNode& outer, Value rows) {
  const Expr count = rows.shape()[0];
  const Expr width = rows.shape()[1];
  if (width == 1) return outer.Sort(outer.Reshape(rows, {count}), 0, count, false);
  return BuildLoop(outer, width, 1, {outer.Iota({count}, Expr::Variable("i0"))},
                   [&](Body& body, const Expr& counter, const Values& order) {
                     OnnxNode& n = body.node();
                     const Value column =
                         n.Reshape(n.Slice(body.Capture(rows), 1, width - 1 - counter, 1), {count});
                     return Iteration{{LookUp(
                         n, order[0], n.Sort(LookUp(n, column, order[0]), 0, count, false))}};
                   })[0];
}

Values Unique(OnnxNode& n) {
  const Value x = n.Has("axis") ? n.In(0) : Flat(n, n.In(0));
  const int64_t axis = n.Has("axis") ? AxisOf(n, 0) : 0;
  const Expr size = x.shape()[axis];
  Axes axis_first = AxisRange(0, x.rank());
  std::rotate(axis_first.begin(), axis_first.begin() + axis, axis_first.begin() + axis + 1);
  const Value rows =
      n.Reshape(n.Transpose(x, axis_first), {size, Product(Resized(x.shape(), axis, 1))});
  const Value order = OrderOfRows(n, rows);
  const Value sorted = Unchecked(Take(n, rows, order, 0));
  const Value same = n.Map(Op::kEqual, {sorted, n.Pad(sorted, {1, 0}, {-1, 0}, n.Scalar(x, 0))});
  const Value repeats =
      n.Reshape(rows.shape()[1] == 1 ? same : n.Reduce(Op::kMin, same, {1}), {size});
  const Value is_first =
      n.Map(Op::kOr, {n.Map(Op::kNot, {repeats}), n.Less(Counting(n, order, 0), n.Iota({}, 1))});
  const Value starts = TruePlaces(n, is_first);
  const Value runs = n.Sub(n.Scan(Op::kAdd, n.Cast(is_first, kInt64), 0), n.Iota({}, 1));
  Value firsts = LookUp(n, order, starts);
  Value inverse = Unchecked(PutAlong(n, runs, order, runs, 0));
  Value counts = n.Sub(n.Pad(starts, {-1}, {1}, n.Iota({}, size)), starts);
  if (!n.Flag("sorted", true)) {
    const Value as_met = n.Sort(firsts, 0, firsts.shape()[0], false);
    inverse = LookUp(n, Unchecked(PutAlong(n, as_met, as_met, Counting(n, as_met, 0), 0)), inverse);
    firsts = LookUp(n, firsts, as_met);
    counts = LookUp(n, counts, as_met);
  }
  return {Unchecked(Take(n, x, firsts, axis)), firsts, inverse, counts};
}

}  // namespace

std::vector<OpRow> IndexingOps() {
  return {
      {"Compress", Compress},
      {"CumProd", Cumulative<Op::kMul>, ".k"},
      {"CumSum", Cumulative<Op::kAdd>, ".k"},
      {"Gather", Gather, ".s"},
      {"GatherElements", GatherElements},
      {"GatherND", GatherND},
      {"NonZero", NonZero},
      {"ReverseSequence", ReverseSequence},
      {"Scatter", ScatterElements},
      {"ScatterElements", ScatterElements},
      {"ScatterND", ScatterND},
      {"TensorScatter", TensorScatter},
      {"TopK", TopK, ".k"},
      {"Unique", Unique},
      {"com.microsoft.GatherND", GatherND},
  };
}

}  // namespace kiln::compiler
