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

namespace kiln::compiler {

struct Node;

// A reference to one result of a node, which it does not own. During import, an empty value (with a
// null `node`) stands for an absent optional operand.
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
  // Values are ordered by node address, which varies between runs. The order is for lookups only,
  // and must never affect the compiler's output.
  friend auto operator<=>(const Value&, const Value&) = default;
};

using Values = std::vector<Value>;

// A graph owns its nodes. A graph that is held by a node is called a region. A region cannot refer
// to values outside itself: its inputs stand for the operands of the node that holds it.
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
  std::vector<TensorType> types;  // One type for each result.
  Attributes attributes;
  std::vector<Graph> regions;
  std::string origin;  // The ONNX node that it came from, for messages.

  const TensorType& type() const { return types[0]; }
  Value result(int index = 0) { return {this, index}; }

  // These accessors throw an invalid-input error if the attribute is missing or of another kind.
  const Expr& expr(const std::string& name) const;
  const Exprs& exprs(const std::string& name) const;
  const std::string& text(const std::string& name) const;
  const Tensor& tensor(const std::string& name) const;
  std::vector<int64_t> integers(const std::string& name) const { return ValuesOf(exprs(name)); }
  // Returns the operation that the `combiner` attribute names. For a scatter it may also be
  // Op::kCopy, which overwrites.
  Op combiner() const;

  // Returns a copy of this node, with its regions cloned, that reads `new_operands`.
  Node With(Values new_operands) const;
};

inline const TensorType& Value::type() const { return node->types[index]; }
inline Op Value::op() const { return node->op; }
inline Value Value::operand(int position) const { return node->operands[position]; }

// Dimension symbols are named $0, $1 and so on, and are never negative.
inline Expr Symbol(size_t number) { return Expr::Variable("$" + std::to_string(number)); }
size_t SymbolNumber(const std::string& name);

// Returns the dimension symbols in a node's operand types, result types and attributes, in order of
// first appearance.
std::vector<std::string> SymbolsOf(const Node& node);
std::vector<std::string> SymbolsOf(const Graph& graph);

// Returns the nodes whose operation is `op`, in order. It looks inside branches and loops, but not
// inside other regions.
std::vector<Node*> NodesOf(const Graph& graph, Op op);

// Returns the index in a tensor of shape `from` of the element that a reshape to the shape `to`
// places at `index`.
Exprs ReshapedIndex(const Exprs& from, const Exprs& to, const Exprs& index);
// Returns the index of the operand element that a view places at `index` of its result.
Exprs SourceIndex(const Node& view, const Exprs& index);
// Returns the index at which a tensor of `shape` is read when it is broadcast to a result that is
// read at `index`.
Exprs BroadcastIndex(const Exprs& shape, const Exprs& index);
// Returns the value at the start of a chain of views, or `value` itself if it is not a view.
Value BehindViews(Value value);
// Returns whether a gather or a scatter reports an index that is out of range. One with the
// attribute `clamps` does not, because the compiler made its indices.
inline bool ChecksIndices(const Node& node) {
  return (node.op == Op::kGather || node.op == Op::kScatter) && !node.attributes.contains("clamps");
}

// Returns the operand whose memory a group updates to make its result, or an empty value if the
// group writes new memory.
Value UpdatedOperand(const Node& group);

// Returns whether the value is a weight, is precomputed or is packed, and so is known when the
// bundle is assembled.
inline bool IsWeight(Value value) {
  return value.op() == Op::kWeight || value.op() == Op::kPrecompute || value.op() == Op::kPack;
}

}  // namespace kiln::compiler
