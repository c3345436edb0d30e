#include "compiler/ir/builder.h"

#include <algorithm>

#include "compiler/ir/verify.h"

namespace kiln::compiler {
namespace {

TensorType Reduced(Value x, const Axes& axes) {
  TensorType type = x.type().Plain();
  for (const int64_t axis : axes) type.shape.at(axis) = 1;
  return type;
}

}  // namespace

Node* Builder::Append(Node node) {
  node.origin = origin_;
  VerifyNode(node);
  return graph_.Add(std::move(node));
}

Value Builder::Make(Op op, Values operands, TensorType type, Attributes attributes) {
  return Append({op, std::move(operands), {std::move(type)}, std::move(attributes)})->result();
}

Value Builder::Copy(const Node& node, Values operands) {
  return Make(node.op, std::move(operands), node.type(), node.attributes);
}

Value Builder::Input(const TensorType& type) {
  return graph_.inputs.emplace_back(Make(Op::kInput, {}, type));
}

Value Builder::Constant(Tensor value) {
  TensorType type{value.type, ToExprs(value.shape)};
  return Make(Op::kConstant, {}, std::move(type), {{"value", std::move(value)}});
}

Value Builder::Scalar(Value like, double value) {
  return Constant(Tensor::Scalar(like.element(), FromReal(like.element(), value)));
}

Value Builder::Iota(const Exprs& shape, const Expr& value) {
  return Make(Op::kIota, {}, {ElementType::kInt64, shape}, {{"value", value}});
}

Value Builder::Map(Op op, Values operands) {
  std::vector<ElementType> elements;
  Exprs shape;
  for (const Value operand : operands) {
    elements.push_back(operand.element());
    shape = BroadcastShapes(shape, operand.shape());
  }
  return Make(op, std::move(operands), {MapResultType(op, elements), shape});
}

Value Builder::Cast(Value x, ElementType to) {
  return x.element() == to ? x : Make(Op::kCast, {x}, {to, x.shape()});
}

Value Builder::Broadcast(Value x, const Exprs& shape) {
  return x.shape() == shape ? x : Make(Op::kBroadcast, {x}, {x.element(), shape});
}

Value Builder::Reshape(Value x, const Exprs& shape) {
  return x.shape() == shape ? x : Make(Op::kReshape, {x}, {x.element(), shape});
}

Value Builder::Transpose(Value x, const Axes& permutation) {
  Require(IsPermutation(permutation, x.rank()), "[", Join(permutation),
          "] is not a permutation of ", x.rank(), " axes");
  if (std::ranges::is_sorted(permutation)) return x;
  Exprs shape;
  for (const int64_t axis : permutation) shape.push_back(x.shape()[axis]);
  return Make(Op::kTranspose, {x}, {x.element(), shape}, {{"permutation", ToExprs(permutation)}});
}

Value Builder::Remap(Value x, const Exprs& shape, const Exprs& index) {
  if (shape == x.shape() && index == Variables("i", shape.size())) return x;
  return Make(Op::kRemap, {x}, {x.element(), shape}, {{"index", index}});
}

Value Builder::Slice(Value x, int64_t axis, const Expr& start, const Expr& count,
                     const Expr& step) {
  Exprs shape = x.shape();
  Exprs index = Variables("i", shape.size());
  shape.at(axis) = count;
  index[axis] = count == 1 ? start : start + index[axis] * step;
  return Remap(x, shape, index);
}

Value Builder::Concat(const Values& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  TensorType type = parts.at(0).type().Plain();
  type.shape.at(axis) = 0;
  for (const Value part : parts) {
    Require(part.rank() == type.rank(), "cannot join tensors of ranks ", type.rank(), " and ",
            part.rank());
    type.shape[axis] = type.shape[axis] + part.shape()[axis];
  }
  return Make(Op::kConcat, parts, type, {{"axis", Expr(axis)}});
}

Value Builder::Pad(Value x, const Exprs& before, const Exprs& after, Value fill) {
  Exprs shape = x.shape();
  for (size_t d = 0; d < shape.size(); ++d) shape[d] = shape[d] + before.at(d) + after.at(d);
  if (before == after && shape == x.shape()) return x;
  return Make(Op::kPad, {x, fill}, {x.element(), shape}, {{"before", before}});
}

Value Builder::Reduce(Op combiner, Value x, const Axes& axes) {
  if (axes.empty()) return x;
  return Make(Op::kReduce, {x}, Reduced(x, axes),
              {{"combiner", Cat(combiner)}, {"axes", ToExprs(axes)}});
}

Value Builder::Mean(Value x, const Axes& axes) {
  return axes.empty() ? x : Make(Op::kMean, {x}, Reduced(x, axes), {{"axes", ToExprs(axes)}});
}

Value Builder::Scan(Op combiner, Value x, int64_t axis) {
  return Make(Op::kScan, {x}, x.type().Plain(),
              {{"combiner", Cat(combiner)}, {"axis", Expr(axis)}});
}

Value Builder::Sort(Value x, int64_t axis, const Expr& count, bool descending) {
  TensorType type{ElementType::kInt64, x.shape()};
  type.shape.at(axis) = count;
  return Make(Op::kSort, {x}, type,
              {{"axis", Expr(axis)}, {"descending", Expr(descending ? 1 : 0)}});
}

Value Builder::Routine(const RoutineCall& call, Values operands, TensorType type) {
  return Make(Op::kRoutine, std::move(operands), std::move(type),
              {{"name", std::string(call.name)},
               {"arguments", call.arguments},
               {"tasks", call.tasks},
               {"scratch", call.scratch_bytes}});
}

Value Builder::MatMul(Value a, Value b) {
  Require(a.rank() >= 2 && b.rank() >= 2, "cannot multiply matrices of the shapes ", a.shape(),
          " and ", b.shape());
  Exprs shape = BroadcastShapes({a.shape().begin(), a.shape().end() - 2},
                                {b.shape().begin(), b.shape().end() - 2});
  shape.insert(shape.end(), {a.shape()[a.rank() - 2], b.shape().back()});
  return Make(Op::kMatMul, {a, b}, {a.element(), shape});
}

}  // namespace kiln::compiler
