// The graph IR: nodes in an order in which they can run.
#pragma once

#include <compare>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/op.h"
#include "compiler/ir/tensor.h"
#include "compiler/ir/tensor_type.h"

namespace kiln {

struct Node;

// One result of a node. Empty stands for an absent optional operand while importing.
struct Value {
  Node* node = nullptr;
  int index = 0;

  const TensorType& type() const;
  const Exprs& shape() const { return type().shape; }
  ElementType element() const { return type().element; }
  int rank() const { return type().rank(); }
  Op op() const;
  Value operand(int position) const;

  explicit operator bool() const { return node != nullptr; }
  // The order follows addresses: it serves look-ups, and must never reach the output.
  friend auto operator<=>(const Value&, const Value&) = default;
};

using Values = std::vector<Value>;

// A region sees nothing outside itself: its inputs stand for the operands of the node that holds
// it.
struct Graph {
  std::vector<std::unique_ptr<Node>> nodes;  // Operands come before their users.
  Values inputs;                             // The results of the `input` nodes.
  Values outputs;

  Node* Add(Node node);
  Graph Clone() const;
};

using Attribute = std::variant<Expr, Exprs, std::string, Tensor>;
using Attributes = std::map<std::string, Attribute>;

struct Node {
  Op op = Op::kInput;
  Values operands;
  std::vector<TensorType> types;  // Of its results.
  Attributes attributes;
  std::vector<Graph> regions;
  std::string origin;  // The ONNX node that it came from, for messages.

  const TensorType& type() const { return types[0]; }
  Value result(int index = 0) { return {this, index}; }

  // Each throws an invalid-input error if there is no such attribute of that kind.
  const Expr& expr(const std::string& name) const;
  const Exprs& exprs(const std::string& name) const;
  const std::string& text(const std::string& name) const;
  const Tensor& tensor(const std::string& name) const;
  std::vector<int64_t> integers(const std::string& name) const { return ValuesOf(exprs(name)); }
  Op combiner() const;  // Of a scatter, it may be a copy.

  // A copy that reads `new_operands`.
  Node With(Values new_operands) const;
};

inline const TensorType& Value::type() const { return node->types[index]; }
inline Op Value::op() const { return node->op; }
inline Value Value::operand(int position) const { return node->operands[position]; }

// Dimension symbols are named $0, $1 and so on, and are never negative.
inline Expr Symbol(size_t number) { return Expr::Variable("$" + std::to_string(number)); }
size_t SymbolNumber(const std::string& name);

// The dimension symbols in a node's operand types, result types and attributes, in order of first
// appearance.
std::vector<std::string> SymbolsOf(const Node& node);
std::vector<std::string> SymbolsOf(const Graph& graph);

// The nodes of one kind, those inside control flow included, in order.
std::vector<Node*> NodesOf(const Graph& graph, Op op);

// For a view, the index of the operand element that lands at `index` of the result.
Exprs SourceIndex(const Node& view, const Exprs& index);
// The index into a tensor of `shape` that broadcasting reads for `index` of the result.
Exprs BroadcastIndex(const Exprs& shape, const Exprs& index);
// The value that a chain of views reads.
Value BehindViews(Value value);
// Whether the value is known when the bundle is assembled.
inline bool IsWeight(Value value) {
  return value.op() == Op::kWeight || value.op() == Op::kPrecompute;
}

}  // namespace kiln
