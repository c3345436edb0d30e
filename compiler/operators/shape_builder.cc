#include "compiler/operators/shape_builder.h"

#include <algorithm>
#include <optional>

#include "compiler/ir/ranges.h"

namespace kiln::compiler {
namespace {

bool IsFixed(const Exprs& shape) { return std::ranges::all_of(shape, &Expr::is_constant); }

}  // namespace

// NOLINTNEXTLINE(google-default-arguments)
Value ShapeBuilder::Make(Op op, Values operands, TensorType type, Attributes attributes) {
  for (const Expr& size : type.shape) {
    if (!size.is_constant() && !ProveAtMost(0, size))
      RequireAtMost(0, size, "the dimension " + dimensions().Show(size) + " must not be negative");
  }
  return Builder::Make(op, std::move(operands), std::move(type), std::move(attributes));
}

Exprs ShapeBuilder::BroadcastShape(const Exprs& a, const Exprs& b) {
  if (a == b) return a;
  const std::string message =
      Cat("cannot broadcast the shapes ", dimensions().Show(a), " and ", dimensions().Show(b));
  Exprs shape = a.size() >= b.size() ? a : b;
  const Exprs& shorter = a.size() >= b.size() ? b : a;
  for (size_t d = 0; d < shorter.size(); ++d) {
    Expr& size = shape[shape.size() - shorter.size() + d];
    size = dimensions().Broadcast(*this, size, shorter[d], message);
  }
  return shape;
}

Value ShapeBuilder::Relabel(Value x, const Exprs& shape, const Exprs& index) {
  if (x.shape() == shape) return x;
  return Make(Op::kRemap, {x}, {x.element(), shape}, {{"index", index}, {"reshapes", Expr(1)}});
}

Value ShapeBuilder::Stretch(Value x, const Exprs& shape) {
  Exprs own = x.shape();
  Exprs index = Variables("i", own.size());
  for (size_t d = 0; d < own.size(); ++d) {
    const Expr& wanted = shape[shape.size() - own.size() + d];
    if (own[d] == 1 || own[d] == wanted) continue;
    if (dimensions().Normal(own[d] - wanted) != 0) index[d] = Min(index[d], own[d] - 1);
    own[d] = wanted;
  }
  return index == Variables("i", own.size()) ? Relabel(x, own, index)
                                             : Make(Op::kRemap, {x}, {x.element(), own},
                                                    {{"index", index}, {"stretches", Expr(1)}});
}

Value ShapeBuilder::Map(Op op, Values operands) {
  Exprs shape;
  for (const Value operand : operands)
    shape = shape.empty() ? operand.shape() : BroadcastShape(shape, operand.shape());
  for (Value& operand : operands) operand = Stretch(operand, shape);
  return Builder::Map(op, std::move(operands));
}

Value ShapeBuilder::Broadcast(Value x, const Exprs& shape) {
  if (x.shape() == shape) return x;
  const std::string message =
      Cat("cannot broadcast ", NameOf(x).empty() ? "the shape " : NameOf(x) + " of shape ", Show(x),
          " to ", dimensions().Show(shape));
  Require(x.rank() <= shape.size(), message);
  for (int d = 0; d < x.rank(); ++d) {
    dimensions().BindNamesakes(*this, x.shape()[d], shape[shape.size() - x.rank() + d]);
    const Expr size = dimensions().Normal(x.shape()[d]);
    const Expr wanted = dimensions().Normal(shape[shape.size() - x.rank() + d]);
    RequireAtMost(1, IsEqual(size, 1) + IsEqual(size, wanted), message);
  }
  return Builder::Broadcast(Stretch(x, shape), shape);
}

Value ShapeBuilder::Reshape(Value x, const Exprs& shape) {
  for (Value source = x;
       source.op() == Op::kReshape || source.node->attributes.contains("reshapes");) {
    source = source.operand(0);
    if (source.shape() == shape && x.shape() != shape) return source;
  }
  if (x.type().elements() == Product(shape)) return Builder::Reshape(x, shape);
  const std::string name = NameOf(x);
  dimensions().RequireEqual(*this, x.type().elements(), Product(shape),
                            name.empty()
                                ? Cat("cannot reshape ", Show(x), " to ", dimensions().Show(shape))
                                : Cat(name, " has the shape ", Show(x), ", and must have ",
                                      dimensions().Show(Product(shape)), " element(s)"));
  const auto normal = [&](Exprs sizes) {
    for (Expr& size : sizes) size = dimensions().Normal(size);
    return sizes;
  };
  return Relabel(x, shape,
                 ReshapedIndex(normal(x.shape()), normal(shape), Variables("i", shape.size())));
}

Value ShapeBuilder::Fit(Value x, const Exprs& shape) {
  if (x.shape() == shape) return x;
  const std::string message = Cat(NameOf(x).empty() ? "a tensor" : NameOf(x), " has the shape ",
                                  Show(x), " where ", dimensions().Show(shape), " is needed");
  Require(x.rank() == shape.size(), message);
  for (int d = 0; d < x.rank(); ++d)
    dimensions().RequireEqual(*this, x.shape()[d], shape[d], message);
  return Relabel(x, shape, Variables("i", shape.size()));
}

Value ShapeBuilder::Concat(const Values& parts, int64_t axis) {
  Values fitted;
  for (const Value part : parts) {
    Require(part.rank() == parts[0].rank(), "cannot join the shapes ", Show(parts[0]), " and ",
            Show(part));
    fitted.push_back(Fit(part, Resized(parts[0].shape(), axis, part.shape().at(axis))));
  }
  return Builder::Concat(fitted, axis);
}

Value ShapeBuilder::MatMul(Value a, Value b) {
  const std::string message =
      Cat("cannot multiply matrices of the shapes ", Show(a), " and ", Show(b));
  Require(a.rank() >= 2 && b.rank() >= 2, message);
  dimensions().RequireEqual(*this, a.shape().back(), b.shape()[b.rank() - 2], message);
  const Expr depth = dimensions().Normal(b.shape()[b.rank() - 2]);
  const Exprs batch =
      BroadcastShape(Part(a.shape(), 0, a.rank() - 2), Part(b.shape(), 0, b.rank() - 2));
  a = Fit(a, Resized(a.shape(), a.rank() - 1, depth));
  b = Fit(b, Resized(b.shape(), b.rank() - 2, depth));
  a = Stretch(a, Joined({batch, Part(a.shape(), a.rank() - 2, a.rank())}));
  return Builder::MatMul(a, Stretch(b, Joined({batch, Part(b.shape(), b.rank() - 2, b.rank())})));
}

Value ShapeBuilder::Simplest(Value x) {
  if (!x || IsSequence(x)) return x;
  if (!IsFixed(x.shape())) {
    Exprs shape;
    for (const Expr& size : x.shape()) shape.push_back(dimensions().Short(*this, size));
    x = Relabel(x, shape, Variables("i", shape.size()));
  }
  if (x.node->operands.empty() || !KnownValues::CanFollow(x)) return x;
  Exprs sizes;
  for (const std::optional<Expr>& element : knowledge_.values.Follow(x)) {
    if (!element) return x;
    sizes.push_back(dimensions().Normal(*element));
  }
  return Cast(Reshape(Integers(sizes), x.shape()), x.element());
}

Exprs ShapeBuilder::SizesIn(Value x, bool may_be_negative) {
  Require(!IsFloat(x.element()), "sizes must be integers, not ", x.element());
  Exprs sizes;
  if (const Tensor* known = knowledge_.values.Find(x)) {
    for (const Element element : known->data) sizes.emplace_back(element.integer);
    return sizes;
  }
  if (!KnownValues::CanFollow(x))
    throw Unsupported("sizes of the shape ", Show(x), " must be known at compile time");
  Value wide;
  for (std::optional<Expr> element : knowledge_.values.Follow(x)) {
    if (!element && !wide) wide = Cast(x, ElementType::kInt64);
    if (!element) {
      const auto [read, is_new] = knowledge_.reads.try_emplace({x, sizes.size(), may_be_negative});
      if (is_new)
        read->second = dimensions().Read(*this, wide, std::ssize(sizes),
                                         may_be_negative && IsSigned(x.element()));
      element = read->second;
    }
    sizes.push_back(dimensions().Normal(*element));
  }
  return sizes;
}

Expr ShapeBuilder::SizeIn(Value x, bool may_be_negative) {
  Require(x.type().elements() == 1, "a single number is needed, not a tensor of shape ", Show(x));
  return SizesIn(x, may_be_negative)[0];
}

Value ShapeBuilder::Integers(const Exprs& values) {
  if (!IsFixed(values)) {
    Values parts;
    for (const Expr& value : values) parts.push_back(Iota({1}, value));
    return Concat(parts, 0);
  }
  Tensor tensor{ElementType::kInt64, {std::ssize(values)}, {}};
  for (const Expr& value : values) tensor.data.push_back({.integer = value.value()});
  return Constant(std::move(tensor));
}

Exprs Part(const Exprs& shape, int64_t first, int64_t end) {
  return {shape.begin() + first, shape.begin() + end};
}

Exprs Joined(std::initializer_list<Exprs> parts) {
  Exprs all;
  for (const Exprs& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Exprs Resized(Exprs shape, int64_t axis, const Expr& size) {
  shape.at(axis) = size;
  return shape;
}

Exprs AlongAxis(const Expr& size, int64_t axis, int64_t rank) {
  return Resized(Exprs(rank - axis, 1), 0, size);
}

}  // namespace kiln::compiler
