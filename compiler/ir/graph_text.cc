#include "compiler/ir/graph_text.h"

#include "compiler/ir/verify.h"

namespace kiln::compiler {
namespace {

std::string TensorText(const Tensor& tensor) {
  std::vector<std::string> elements;
  for (const Element value : tensor.data) elements.push_back(ElementText(tensor.type, value));
  return Cat("<", tensor.type, "[", Join(tensor.shape), "] ", Join(elements), ">");
}

void Print(const Graph& graph, const std::string& indent, std::ostream& out) {
  std::map<Value, size_t> numbers;
  const auto names = [&](const Values& values) {
    std::vector<std::string> list;
    for (const Value value : values) {
      const auto found = numbers.find(value);
      list.push_back(found == numbers.end() ? "%?" : "%" + std::to_string(found->second));
    }
    return Join(list);
  };
  const auto define = [&](Node& node) {
    Values results;
    for (int i = 0; i < node.types.size(); ++i) {
      results.push_back(node.result(i));
      numbers.emplace(node.result(i), numbers.size());
    }
    return names(results);
  };
  const auto print = [&](Node& node) {
    out << indent << "  " << define(node) << (node.types.empty() ? "" : " = ") << node.op << "("
        << names(node.operands) << ")" << PrintAttributes(node.attributes);
    if (!node.types.empty()) out << " : " << Join(node.types);
    if (!node.origin.empty()) out << " from " << Quote(node.origin);
    for (const Graph& region : node.regions) {
      out << " ";
      Print(region, indent + "  ", out);
    }
    out << "\n";
  };
  out << "graph {\n";
  for (const Value input : graph.inputs) print(*input.node);
  for (const auto& node : graph.nodes) {
    if (node->op != Op::kInput) print(*node);
  }
  out << indent << "  return(" << names(graph.outputs) << ")\n" << indent << "}";
}

Attribute ParseAttribute(Scanner& in) {
  if (in.Peek() == '[') return in.Expressions();
  if (in.Peek() == '"') return in.Quoted();
  if (!in.Accept("<")) return in.Expression();
  Tensor tensor{in.Type(), ValuesOf(in.Expressions()), {}};
  in.List(">", [&] { tensor.data.push_back(ParseElement(tensor.type, in)); });
  if (tensor.data.size() != CountElements(tensor.shape)) throw in.Fail("wrong number of elements");
  return tensor;
}

class GraphParser {
 public:
  explicit GraphParser(Scanner& in) : in_(in) {}

  Graph Parse() {
    in_.Expect("{");
    while (!in_.Accept("return")) ParseNode();
    graph_.outputs = ParseOperands();
    in_.Expect("}");
    return std::move(graph_);
  }

 private:
  std::string ValueName() {
    in_.Expect("%");
    return in_.Name();
  }

  Values ParseOperands() {
    Values operands;
    in_.Expect("(");
    in_.List(")", [&] {
      const std::string name = ValueName();
      if (!values_.contains(name)) throw in_.Fail("%" + name + " is not defined");
      operands.push_back(values_[name]);
    });
    return operands;
  }

  void ParseNode() {
    std::vector<std::string> results;
    if (in_.Peek() == '%') in_.List("=", [&] { results.push_back(ValueName()); });
    const std::string op_name = in_.Name();
    const std::optional<Op> op = OpNamed(op_name);
    if (!op) throw in_.Fail("there is no operation '" + op_name + "'");
    Node node{.op = *op, .operands = ParseOperands()};
    if (in_.Accept("{")) {
      in_.List("}", [&] {
        const std::string name = in_.Name();
        in_.Expect("=");
        node.attributes[name] = ParseAttribute(in_);
      });
    }
    for (bool more = in_.Accept(":"); more; more = in_.Accept(","))
      node.types.push_back(ParseTensorType(in_));
    if (node.types.size() != results.size()) throw in_.Fail("each result needs one type");
    if (in_.Accept("from")) node.origin = in_.Quoted();
    while (in_.Accept("graph")) {
      node.regions.push_back(in_.Nested([&] { return GraphParser(in_).Parse(); }));
    }
    Node* added = graph_.Add(std::move(node));
    if (added->op == Op::kInput && !results.empty()) graph_.inputs.push_back(added->result());
    for (int i = 0; i < results.size(); ++i) {
      if (!values_.emplace(results[i], added->result(i)).second) {
        throw in_.Fail("%" + results[i] + " is defined twice");
      }
    }
  }

  Scanner& in_;
  Graph graph_;
  std::map<std::string, Value> values_;
};

}  // namespace

std::string PrintAttributes(const Attributes& attributes) {
  struct Printer {
    std::string operator()(const Expr& expr) const { return expr.ToString(); }
    std::string operator()(const Exprs& exprs) const { return Cat(exprs); }
    std::string operator()(const std::string& text) const { return Quote(text); }
    std::string operator()(const Tensor& tensor) const { return TensorText(tensor); }
  };
  std::vector<std::string> items;
  for (const auto& [name, value] : attributes)
    items.push_back(name + "=" + std::visit(Printer(), value));
  return items.empty() ? "" : " {" + Join(items) + "}";
}

std::string PrintGraph(const Graph& graph) {
  std::ostringstream out;
  Print(graph, "", out);
  out << "\n";
  return std::move(out).str();
}

Graph ParseGraph(std::string_view text) {
  Scanner in(text);
  in.Expect("graph");
  Graph graph = GraphParser(in).Parse();
  in.ExpectEnd();
  Verify(graph);
  return graph;
}

}  // namespace kiln::compiler
