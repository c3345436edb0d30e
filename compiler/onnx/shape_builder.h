#pragma once

#include <deque>
#include <initializer_list>
#include <map>
#include <string>
#include <tuple>

#include "compiler/ir/builder.h"
#include "compiler/onnx/dimensions.h"
#include "compiler/onnx/known_values.h"

namespace kiln {

// What has been learnt about the graph or the region that is being built.
struct Knowledge {
  Dimensions dimensions;
  KnownValues values;
  std::deque<Node> sequences;
  // By tensor, position and sign. A read is clamped, so it never stands for the element as data.
  std::map<std::tuple<Value, size_t, bool>, Expr> reads;
};

// A sequence exists only while importing. It is a node outside the graph, with no type, whose
// operands are its tensors.
inline bool IsSequence(Value value) { return value && value.node->types.empty(); }

// A builder for shapes that may agree only at run time: where the plain one would refuse them, it
// adds a check to the graph.
class ShapeBuilder : public Builder {
 public:
  ShapeBuilder(const Builder& builder, Knowledge& knowledge)
      : Builder(builder), knowledge_(knowledge) {}

  Knowledge& knowledge() const { return knowledge_; }
  Dimensions& dimensions() const { return knowledge_.dimensions; }
  std::string Show(Value x) const { return dimensions().Show(x.shape()); }

  Value Make(Op op, Values operands, TensorType type,
             Attributes attributes = {}) override;  // NOLINT(google-default-arguments)
  Value Map(Op op, Values operands) override;
  Value Broadcast(Value x, const Exprs& shape) override;
  Value Reshape(Value x, const Exprs& shape) override;
  Value Concat(const Values& parts, int64_t axis) override;
  Value MatMul(Value a, Value b) override;

  // `x` with a shape that must be the same at run time.
  Value Fit(Value x, const Exprs& shape);
  Exprs BroadcastShape(const Exprs& a, const Exprs& b);
  void RequireAtMost(const Expr& low, const Expr& high, const std::string& message) {
    dimensions().RequireAtMost(*this, low, high, message);
  }
  // `x` with its dimensions and, if they are sizes, its elements in their simplest known form.
  Value Simplest(Value x);

  // The elements of a tensor of integers or bools. Those that depend on data are read at run time.
  Exprs SizesIn(Value x, bool may_be_negative = true);
  Expr SizeIn(Value x, bool may_be_negative = true);
  // A vector of int64.
  Value Integers(const Exprs& values);
  Value Sequence(Values tensors) {
    return knowledge_.sequences.emplace_back(Op::kConcat, std::move(tensors)).result();
  }

 private:
  // Makes each dimension of `x` either 1 or that of `shape`.
  Value Stretch(Value x, const Exprs& shape);

  Knowledge& knowledge_;
};

Exprs Part(const Exprs& shape, int64_t first, int64_t end);
Exprs Joined(std::initializer_list<Exprs> parts);
// `shape` with another size at one axis.
Exprs Resized(Exprs shape, int64_t axis, const Expr& size);
// The shape that puts a vector along `axis` of a tensor of rank `rank`, when it is broadcast.
Exprs AlongAxis(const Expr& size, int64_t axis, int64_t rank);

}  // namespace kiln
