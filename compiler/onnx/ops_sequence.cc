// Sequences and optionals, whose lengths and presence must be known at compile time.

#include "compiler/onnx/op_table.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kMaxParts = 4096;

Values Items(OnnxNode& n) {
  Require(IsSequence(n.Any(0)), "input 0 must be a sequence");
  return n.Any(0).node->operands;
}

Value SequenceEmpty(OnnxNode& n) { return n.Sequence({}); }
Value SequenceConstruct(OnnxNode& n) { return n.Sequence(n.inputs()); }
Value SequenceLength(OnnxNode& n) { return n.Iota({}, std::ssize(Items(n))); }
Value SequenceAt(OnnxNode& n) {
  return Items(n)[NormalAxis(n.KnownInteger(1), std::ssize(Items(n)))];
}

Value SequenceInsert(OnnxNode& n) {
  Values items = Items(n);
  const int64_t size = std::ssize(items);
  const int64_t position = n.HasInput(2) ? n.KnownInteger(2) : size;
  items.insert(items.begin() + (position == size ? size : NormalAxis(position, size)), n.In(1));
  return n.Sequence(items);
}

Value SequenceErase(OnnxNode& n) {
  Values items = Items(n);
  items.erase(items.begin() +
              NormalAxis(n.HasInput(1) ? n.KnownInteger(1) : -1, std::ssize(items)));
  return n.Sequence(items);
}

Value ConcatFromSequence(OnnxNode& n) {
  Values items = Items(n);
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

Value SplitToSequence(OnnxNode& n) {
  const Value x = n.In(0);
  const int64_t axis = NormalAxis(n.Int("axis", 0), x.rank());
  if (n.HasInput(1) && n.In(1).rank() == 1) {
    return n.Sequence(n.Call("Split", {x, n.In(1)}, {{"axis", {.integers = {axis}}}},
                             static_cast<int>(n.In(1).shape()[0].value())));
  }
  const int64_t whole = x.shape()[axis].value();
  const int64_t size = n.HasInput(1) ? n.KnownInteger(1) : 1;
  Require(size > 0, "the parts must not be empty");
  if (whole / size > kMaxParts)
    throw Unsupported("a sequence holds at most ", kMaxParts, " tensors");
  Values parts;
  for (int64_t start = 0; start < whole; start += size) {
    const Value part = n.Slice(x, axis, start, std::min(size, whole - start));
    const bool keeps_axis = n.HasInput(1) || n.Flag("keepdims", true);
    parts.push_back(keeps_axis ? part
                               : n.Reshape(part, Joined({Part(x.shape(), 0, axis),
                                                         Part(x.shape(), axis + 1, x.rank())})));
  }
  return n.Sequence(parts);
}

Value OptionalHasElement(OnnxNode& n) {
  return n.Constant(Tensor::Scalar(ElementType::kBool, {.integer = n.HasInput(0) ? 1 : 0}));
}
Value OptionalGetElement(OnnxNode& n) { return n.Any(0); }

}  // namespace

std::vector<OpRow> SequenceOps() {
  return {
      {"ConcatFromSequence", ConcatFromSequence},      {"OptionalGetElement", OptionalGetElement},
      {"OptionalHasElement", OptionalHasElement, "t"}, {"SequenceAt", SequenceAt, ".k"},
      {"SequenceConstruct", SequenceConstruct},        {"SequenceEmpty", SequenceEmpty},
      {"SequenceErase", SequenceErase, ".k"},          {"SequenceInsert", SequenceInsert, "..k"},
      {"SequenceLength", SequenceLength, "t"},         {"SplitToSequence", SplitToSequence, ".k"},
  };
}

}  // namespace kiln::compiler
