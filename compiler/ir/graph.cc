#include "compiler/ir/graph.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/ir/scanner.h"

namespace kiln::compiler {
namespace {

template <typename Kind>
const Kind& Get(const Node& node, const std::string& name) {
  const auto found = node.attributes.find(name);
  const Kind* value = found == node.attributes.end() ? nullptr : std::get_if<Kind>(&found->second);
  if (value == nullptr) throw InvalidInput(node.op, " lacks a proper attribute '", name, "'");
  return *value;
}

void AddOnce(const std::string& name, std::vector<std::string>& names) {
  if (std::ranges::find(names, name) == names.end()) names.push_back(name);
}

}  // namespace

Node* Graph::Add(Node node) {
  return nodes.emplace_back(std::make_unique<Node>(std::move(node))).get();
}

Graph Graph::Clone() const {
  Graph copy;
  std::unordered_map<const Node*, Node*> copies;
  const auto in_copy = [&](Values values) {
    for (Value& value : values) value.node = copies.at(value.node);
    return values;
  };
  for (const auto& node : nodes) copies[node.get()] = copy.Add(node->With(in_copy(node->operands)));
  copy.inputs = in_copy(inputs);
  copy.outputs = in_copy(outputs);
  return copy;
}

const Expr& Node::expr(const std::string& name) const { return Get<Expr>(*this, name); }
const Exprs& Node::exprs(const std::string& name) const { return Get<Exprs>(*this, name); }
const std::string& Node::text(const std::string& name) const {
  return Get<std::string>(*this, name);
}
const Tensor& Node::tensor(const std::string& name) const { return Get<Tensor>(*this, name); }

Op Node::combiner() const {
  const std::optional<Op> named = OpNamed(text("combiner"));
  if (!named || !(IsCombiner(*named) || (op == Op::kScatter && named == Op::kCopy)))
    throw InvalidInput("'", text("combiner"), "' is not a combiner");
  return *named;
}

Node Node::With(Values new_operands) const {
  Node copy{op, std::move(new_operands), types, attributes, {}, origin};
  for (const Graph& region : regions) copy.regions.push_back(region.Clone());
  return copy;
}

size_t SymbolNumber(const std::string& name) {
  Require(name.starts_with('$') && name.size() > 1, name, " is not a dimension symbol");
  return Scanner(std::string_view(name).substr(1)).Integer();
}

std::vector<Node*> NodesOf(const Graph& graph, Op op) {
  std::vector<Node*> found;
  for (const auto& node : graph.nodes) {
    if (node->op == op) found.push_back(node.get());
    for (size_t i = 0; IsControl(node->op) && i < node->regions.size(); ++i)
      std::ranges::copy(NodesOf(node->regions[i], op), std::back_inserter(found));
  }
  return found;
}

std::vector<std::string> SymbolsOf(const Node& node) {
  std::vector<std::string> symbols;
  const auto add = [&](const Exprs& exprs) {
    for (const Expr& expr : exprs) {
      std::set<std::string> names;
      expr.CollectVariables(names);
      for (const std::string& name : names) {
        if (name.starts_with('$')) AddOnce(name, symbols);
      }
    }
  };
  for (const Value operand : node.operands) add(operand.shape());
  for (const TensorType& type : node.types) add(type.shape);
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* expr = std::get_if<Expr>(&attribute)) add({*expr});
    if (const auto* exprs = std::get_if<Exprs>(&attribute)) add(*exprs);
  }
  return symbols;
}

std::vector<std::string> SymbolsOf(const Graph& graph) {
  std::vector<std::string> symbols;
  for (const auto& node : graph.nodes) {
    for (const std::string& name : SymbolsOf(*node)) AddOnce(name, symbols);
  }
  return symbols;
}

Exprs BroadcastIndex(const Exprs& shape, const Exprs& index) {
  Exprs source(index.end() - std::ssize(shape), index.end());
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) source[d] = 0;
  }
  return source;
}

Exprs SourceIndex(const Node& view, const Exprs& index) {
  const Exprs& shape = view.operands[0].shape();
  if (view.op == Op::kBroadcast) return BroadcastIndex(shape, index);
  if (view.op == Op::kRemap) return Substitute(view.exprs("index"), Bind("i", index));
  if (view.op == Op::kReshape) return Delinearize(Linearize(index, view.type().shape), shape);
  Exprs source(index.size());
  const std::vector<int64_t> permutation = view.integers("permutation");
  for (size_t d = 0; d < index.size(); ++d) source[permutation[d]] = index[d];
  return source;
}

Value BehindViews(Value value) {
  while (IsView(value.op())) value = value.operand(0);
  return value;
}

}  // namespace kiln::compiler
