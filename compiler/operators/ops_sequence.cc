// Sequences, and optionals whose presence is known at compile time.

#include "compiler/ir/ranges.h"
#include "compiler/operators/op_table.h"
#include "compiler/operators/regions.h"
#include "compiler/operators/sequences.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kMaxParts = 4096;

Value GivenSequence(OnnxNode& n) {
  Require(IsSequence(n.Any(0)), "input 0 must be a sequence");
  return n.Any(0);
}

// Returns the position in an input, counted from the start. It may be up to `beyond` past the last
// tensor.
Expr PositionIn(OnnxNode& n, const Expr& given, int64_t beyond) {
  const Expr length = LengthOfSequence(GivenSequence(n));
  const std::string message =
      Cat("the position ", n.dimensions().Show(given), " is out of range for a sequence of ",
          n.dimensions().Show(length));
  n.RequireAtMost(0 - length, given, message);
  n.RequireAtMost(given + 1, length + beyond, message);
  return n.dimensions().Normal(given + IsLess(given, 0) * length);
}

Value SequenceEmpty(OnnxNode& n) { return n.Sequence({}); }
Value SequenceConstruct(OnnxNode& n) { return n.Sequence(n.inputs()); }
Value SequenceLength(OnnxNode& n) { return n.Iota({}, LengthOfSequence(GivenSequence(n))); }
Value SequenceAt(OnnxNode& n) {
  return ItemAt(n, GivenSequence(n), PositionIn(n, n.SizeIn(n.In(1)), 0));
}

Value SequenceInsert(OnnxNode& n) {
  const Value sequence = GivenSequence(n);
  return Spliced(n, sequence,
                 n.HasInput(2) ? PositionIn(n, n.SizeIn(n.In(2)), 1) : LengthOfSequence(sequence),
                 0, {n.In(1)});
}

Value SequenceErase(OnnxNode& n) {
  return Spliced(n, GivenSequence(n), PositionIn(n, n.HasInput(1) ? n.SizeIn(n.In(1)) : -1, 0), 1,
                 {});
}

Value ConcatFlatSequence(OnnxNode& n) {
  const Value elements = n.Any(0).operand(0);
  const Value shapes = n.Any(0).operand(1);
  const Expr length = shapes.shape()[0];
  const int64_t rank = shapes.shape()[1].value();
  const bool stacks = n.Flag("new_axis");
  const int64_t axis = NormalAxis(n.Int("axis"), rank + (stacks ? 1 : 0));
  n.RequireAtMost(1, length, "the sequence is empty");
  const Exprs least = n.SizesIn(n.Reduce(Op::kMin, shapes, {0}), false);
  Exprs shape = n.SizesIn(n.Reduce(Op::kMax, shapes, {0}), false);
  for (int64_t d = 0; d < rank; ++d) {
    if (stacks || d != axis)
      n.RequireAtMost(shape[d], least[d], "the tensors of the sequence differ in shape");
  }
  if (stacks) {
    Axes order = AxisRange(1, rank + 1);
    order.insert(order.begin() + axis, 0);
    return n.Transpose(n.Reshape(elements, Joined({{length}, shape})), order);
  }
  if (axis == 0) {
    shape[0] = n.SizeIn(n.Reduce(Op::kAdd, n.Slice(shapes, 1, 0, 1), {0}), false);
    return n.Reshape(elements, shape);
  }
  const Value sequence = n.Any(0);
  const Value none = n.Broadcast(n.Scalar(elements, 0), Resized(shape, axis, 0));
  return BuildLoop(n, length, 1, {none},
                   [&](Body& body, const Expr& counter, const Values& joined) {
                     return Iteration{{body.node().Concat(
                         {joined[0], ItemAt(body.node(), body.Capture(sequence), counter)}, axis)}};
                   })[0];
}

Value ConcatFromSequence(OnnxNode& n) {
  if (IsFlat(GivenSequence(n))) return ConcatFlatSequence(n);
  Values items = n.Any(0).node->operands;
  Require(!items.empty(), "the sequence is empty");
  const int64_t axis = NormalAxis(n.Int("axis"), items[0].rank() + (n.Flag("new_axis") ? 1 : 0));
  for (Value& item : items) {
    if (!n.Flag("new_axis")) break;
    Require(item.rank() >= axis, "the tensors differ in rank");
    item = n.Reshape(
        item, Joined({Part(item.shape(), 0, axis), {1}, Part(item.shape(), axis, item.rank())}));
  }
  return n.Concat(items, axis);
}

// Splits `x` into `count` parts along `axis`. `size_of` gives the size of the part with some
// number.
Value SplitInLoop(OnnxNode& n, int64_t axis, const Expr& count,
                  const std::function<Expr(Body&, const Expr&)>& size_of,
                  const std::function<Value(OnnxNode&, Value)>& finish) {
  const Value x = n.In(0);
  const Value zero = n.Iota({}, 0);
  return BuildLoop(
      n, count, 1, {n.Sequence({}), zero},
      [&](Body& body, const Expr& counter, const Values& state) {
        OnnxNode& inner = body.node();
        const Expr start = inner.SizeIn(state[1], false);
        const Expr size = size_of(body, counter);
        inner.RequireAtMost(start + size, x.shape()[axis], "the parts are larger than the axis");
        const Value part = finish(inner, inner.Slice(body.Capture(x), axis, start, size));
        return Iteration{{Spliced(inner, state[0], LengthOfSequence(state[0]), 0, {part}),
                          inner.Iota({}, start + size)}};
      })[0];
}

Value SplitToSequence(OnnxNode& n) {
  const Value x = n.In(0);
  const int64_t axis = NormalAxis(n.Int("axis", 0), x.rank());
  const auto finish = [&](OnnxNode& b, Value part) {
    if (n.HasInput(1) || n.Flag("keepdims", true)) return part;
    return b.Reshape(part, Joined({Part(x.shape(), 0, axis), Part(x.shape(), axis + 1, x.rank())}));
  };
  if (n.HasInput(1) && n.In(1).rank() == 1) {
    const Expr& count = n.In(1).shape()[0];
    if (count.is_constant())
      return n.Sequence(n.Call("Split", {x, n.In(1)}, {{"axis", {.integers = {axis}}}},
                               static_cast<int>(count.value())));
    return SplitInLoop(
        n, axis, count,
        [&](Body& body, const Expr& number) {
          return body.node().SizeIn(body.node().Slice(body.Capture(n.In(1)), 0, number, 1), false);
        },
        finish);
  }
  const Expr& whole = x.shape()[axis];
  const Expr size = n.HasInput(1) ? n.SizeIn(n.In(1), false) : 1;
  n.RequireAtMost(1, size, "the parts must not be empty");
  const Expr count = CeilDiv(whole, size);
  const auto size_of = [&](const Expr& number) {
    return size == 1 ? size : Min(size, whole - number * size);
  };
  if (!count.is_constant() || count.value() > kMaxParts)
    return SplitInLoop(
        n, axis, count, [&](Body& /*body*/, const Expr& number) { return size_of(number); },
        finish);
  Values parts;
  for (int64_t number = 0; number < count.value(); ++number)
    parts.push_back(finish(n, n.Slice(x, axis, size * number, size_of(number))));
  return n.Sequence(parts);
}

Values SequenceMap(OnnxNode& n) {
  const Expr length = LengthOfSequence(GivenSequence(n));
  Values inputs;
  for (size_t i = 0; i < n.input_count(); ++i) {
    if (IsSequence(inputs.emplace_back(n.Any(i))))
      n.dimensions().RequireEqual(n, LengthOfSequence(inputs[i]), length,
                                  "the sequences differ in length");
  }
  const auto step = [&](Body& body, const Expr& position, Values results) {
    Values items;
    for (const Value input : inputs)
      items.push_back(IsSequence(input) ? ItemAt(body.node(), body.Capture(input), position)
                                        : body.Capture(input));
    const Values mapped = body.Import("body", items);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] =
          Spliced(body.node(), results[i], LengthOfSequence(results[i]), 0, {mapped.at(i)});
    return Iteration{results};
  };
  Values results(n.output_count(), n.Sequence({}));
  if (!length.is_constant()) return BuildLoop(n, length, 1, results, step);
  Body here(n, Body::kInline);
  for (int64_t position = 0; position < length.value(); ++position)
    results = step(here, position, results).carried;
  return results;
}

Value OptionalOf(OnnxNode& n) {
  if (!n.HasInput(0)) throw Unsupported("an optional without a value is not supported");
  return n.Any(0);
}

Value OptionalHasElement(OnnxNode& n) {
  return n.Constant(Tensor::Scalar(ElementType::kBool, {.integer = n.HasInput(0) ? 1 : 0}));
}
Value OptionalGetElement(OnnxNode& n) { return n.Any(0); }

}  // namespace

std::vector<OpRow> SequenceOps() {
  return {
      {"ConcatFromSequence", ConcatFromSequence},
      {"Optional", OptionalOf},
      {"SequenceMap", SequenceMap},
      {"OptionalGetElement", OptionalGetElement},
      {"OptionalHasElement", OptionalHasElement, "t"},
      {"SequenceAt", SequenceAt, ".k"},
      {"SequenceConstruct", SequenceConstruct},
      {"SequenceEmpty", SequenceEmpty},
      {"SequenceErase", SequenceErase, ".k"},
      {"SequenceInsert", SequenceInsert, "..k"},
      {"SequenceLength", SequenceLength, "t"},
      {"SplitToSequence", SplitToSequence, ".k"},
  };
}

}  // namespace kiln::compiler
