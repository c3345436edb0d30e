#pragma once

#include <string>
#include <utility>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

using Axes = std::vector<int64_t>;

inline Exprs ToExprs(const std::vector<int64_t>& values) { return {values.begin(), values.end()}; }

// Appends verified nodes to a graph and works out their types. Throws an invalid-input error when
// operands do not fit. Where an operation would change nothing, its operand is returned.
class Builder {
 public:
  explicit Builder(Graph& graph, std::string origin = "")
      : graph_(graph), origin_(std::move(origin)) {}

  Builder(const Builder&) = default;
  virtual ~Builder() = default;

  Graph& graph() const { return graph_; }
  const std::string& origin() const { return origin_; }

  // Appends a node of any operation that has one result, whose type the caller gives.
  virtual Value Make(Op op, Values operands, TensorType type,
                     Attributes attributes = {});  // NOLINT(google-default-arguments)
  // Appends a node with any number of results and regions, and sets its origin to the builder's.
  // The graph owns the returned node.
  Node* Append(Node node);
  // Appends a copy of `node` that reads `operands`. The node must have one result and no regions.
  Value Copy(const Node& node, Values operands);

  Value Input(const TensorType& type);
  Value Constant(Tensor value);
  // Returns a scalar constant of the same element type as `like`.
  Value Scalar(Value like, double value);
  // Returns an int64 tensor whose elements are `value`, an expression over their indices i0, i1...
  Value Iota(const Exprs& shape, const Expr& value);

  // Applies an elementwise operation. The operands are broadcast by NumPy's rules.
  virtual Value Map(Op op, Values operands);
  Value Add(Value a, Value b) { return Map(Op::kAdd, {a, b}); }
  Value Sub(Value a, Value b) { return Map(Op::kSub, {a, b}); }
  Value Mul(Value a, Value b) { return Map(Op::kMul, {a, b}); }
  Value Div(Value a, Value b) { return Map(Op::kDiv, {a, b}); }
  Value Less(Value a, Value b) { return Map(Op::kLess, {a, b}); }
  Value Select(Value condition, Value a, Value b) { return Map(Op::kSelect, {condition, a, b}); }
  Value Cast(Value x, ElementType to);

  virtual Value Broadcast(Value x, const Exprs& shape);
  virtual Value Reshape(Value x, const Exprs& shape);
  Value Transpose(Value x, const Axes& permutation);
  // Returns a view of `shape` whose element at i0, i1... is the element of `x` at `index`.
  Value Remap(Value x, const Exprs& shape, const Exprs& index);
  Value Slice(Value x, int64_t axis, const Expr& start, const Expr& count, const Expr& step = 1);
  virtual Value Concat(const Values& parts, int64_t axis);
  // Pads each axis. `fill` is a scalar, or has the result's shape and is read only in the padding.
  // A negative amount removes elements instead.
  Value Pad(Value x, const Exprs& before, const Exprs& after, Value fill);

  // Reduce and Mean keep the reduced axes, with extent 1. `axes` must be sorted.
  Value Reduce(Op combiner, Value x, const Axes& axes);
  Value Mean(Value x, const Axes& axes);
  // Returns the inclusive scan of `x` along `axis`, such as its cumulative sum.
  Value Scan(Op combiner, Value x, int64_t axis);
  // Returns the int64 indices along `axis` of the first `count` elements in sorted order.
  Value Sort(Value x, int64_t axis, const Expr& count, bool descending);
  virtual Value MatMul(Value a, Value b);

  // A call of one of the runtime's routines, which protocol/bundle/routines.h describes.
  struct RoutineCall {
    std::string_view name;
    Exprs arguments;
    Expr tasks = 1;
    Expr scratch_bytes;
  };
  Value Routine(const RoutineCall& call, Values operands, TensorType type);

 private:
  Graph& graph_;
  std::string origin_;
};

}  // namespace kiln::compiler
