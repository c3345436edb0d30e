#include "compiler/onnx/import.h"

#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "compiler/onnx/graph_edits.h"
#include "compiler/onnx/graph_inputs.h"
#include "compiler/onnx/onnx_node.h"
#include "compiler/onnx/op_table.h"
#include "compiler/onnx/tensor_proto.h"

namespace kiln::compiler {
namespace {

// Returns the name that messages use for a node. Many exporters leave nodes unnamed, so the name of
// the first output is the fallback.
std::string NameOf(const onnx::NodeProto& node) {
  return Quote(node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name());
}

Tensor ReadTensor(const onnx::TensorProto& tensor) {
  return Tensor::FromBytes(ElementTypeOf(tensor.data_type()),
                           {tensor.dims().begin(), tensor.dims().end()}, InlineBytes(tensor));
}

OnnxAttributes ReadAttributes(const onnx::NodeProto& node) {
  OnnxAttributes attributes;
  for (const onnx::AttributeProto& from : node.attribute()) {
    OnnxAttribute& to = attributes[from.name()];
    to.integers.assign(from.ints().begin(), from.ints().end());
    to.reals.assign(from.floats().begin(), from.floats().end());
    to.strings.assign(from.strings().begin(), from.strings().end());
    if (from.type() == onnx::AttributeProto::INT) to.integers = {from.i()};
    if (from.type() == onnx::AttributeProto::FLOAT) to.reals = {from.f()};
    if (from.type() == onnx::AttributeProto::STRING) to.strings = {from.s()};
    if (from.has_t()) to.tensor = ReadTensor(from.t());
  }
  return attributes;
}

void CollectUnsupported(const onnx::GraphProto& graph, NodesByOperator& found) {
  for (const onnx::NodeProto& node : graph.node()) {
    if (FindOp(node.domain(), node.op_type()) == nullptr)
      found[QualifiedName(node.domain(), node.op_type())].push_back(NameOf(node));
    for (const onnx::AttributeProto& attribute : node.attribute())
      CollectUnsupported(attribute.g(), found);
  }
}

void RefuseUnsupportedOperators(const onnx::GraphProto& graph) {
  NodesByOperator found;
  CollectUnsupported(graph, found);
  std::vector<std::string> items;
  for (const auto& [op, nodes] : found)
    items.push_back(Cat(op, " (node ", nodes[0],
                        nodes.size() > 1 ? Cat(" and ", nodes.size() - 1, " more") : "", ")"));
  if (!items.empty())
    throw Unsupported("unsupported operator", items.size() > 1 ? "s: " : ": ", Join(items));
}

int DefaultOpset(const onnx::ModelProto& model) {
  const auto found = std::ranges::find_if(
      model.opset_import(), [](const auto& entry) { return IsDefaultDomain(entry.domain()); });
  Require(found != model.opset_import().end(), "the model names no opset for ONNX's own operators");
  const int newest = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
  if (found->version() < 1 || found->version() > newest) {
    throw Unsupported("opset ", found->version(), " is not supported; ", kOldestOpset, " to ",
                      newest, " are");
  }
  return static_cast<int>(found->version());
}

// Checks a node of the default domain against ONNX's schema. The two layer normalisations are
// accepted without a schema, because ONNX Runtime's optimiser writes them into the default domain
// of any opset.
void CheckAgainstSchema(const onnx::NodeProto& node, int opset) {
  if (!IsDefaultDomain(node.domain())) return;
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
  if (schema == nullptr) {
    Require(
        node.op_type() == "LayerNormalization" || node.op_type() == "SimplifiedLayerNormalization",
        "opset ", opset, " has no such operator");
    return;
  }
  if (opset < kOldestOpset &&
      schema != onnx::OpSchemaRegistry::Schema(node.op_type(), kOldestOpset)) {
    throw Unsupported("its form in opset ", opset, " is not supported; convert the model to opset ",
                      kOldestOpset, " or later");
  }
  try {
    if (!schema->Deprecated()) schema->Verify(node);
  } catch (const std::runtime_error& error) {
    throw InvalidInput(error.what());
  }
}

onnx::FunctionProto FunctionFor(const onnx::NodeProto& node, const onnx::OpSchema& schema,
                                int opset, const Values& inputs) {
  if (const onnx::FunctionProto* fixed = schema.HasFunction() ? schema.GetFunction(opset) : nullptr)
    return *fixed;
  std::vector<onnx::TypeProto> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    onnx::TypeProto::Tensor& type = *types[i].mutable_tensor_type();
    type.set_elem_type(static_cast<int>(inputs[i].element()));
    onnx::TensorShapeProto& shape = *type.mutable_shape();
    for (const Expr& size : inputs[i].shape())
      size.is_constant() ? shape.add_dim()->set_dim_value(size.value())
                         : shape.add_dim()->set_dim_param(size.ToString());
  }
  onnx::FunctionProto function;
  if (!schema.HasContextDependentFunction() ||
      !schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(node, types),
                                            function, opset)) {
    throw Unsupported("ONNX has no function body for it in this form");
  }
  return function;
}

// Replaces each attribute reference in a function body by the call's attribute or its default. A
// reference that has neither is dropped.
void BindAttributes(const onnx::NodeProto& call, const onnx::OpSchema& schema,
                    onnx::GraphProto& body) {
  for (onnx::NodeProto& node : *body.mutable_node()) {
    const auto written = std::exchange(*node.mutable_attribute(), {});
    for (const onnx::AttributeProto& attribute : written) {
      const std::string& parameter = attribute.ref_attr_name();
      const auto given =
          std::ranges::find(call.attribute(), parameter, &onnx::AttributeProto::name);
      const onnx::AttributeProto& value =
          parameter.empty()
              ? attribute
              : (given != call.attribute().end() ? *given
                                                 : schema.attributes().at(parameter).default_value);
      if (value.type() == onnx::AttributeProto::UNDEFINED) continue;
      onnx::AttributeProto& bound = *node.add_attribute() = value;
      bound.set_name(attribute.name());
      if (bound.has_g()) BindAttributes(call, schema, *bound.mutable_g());
    }
  }
}

// Imports the nodes of one ONNX graph or function body, and maps its names to values.
class Scope {
 public:
  struct Setting {
    int opset;
    int64_t* nodes_left;  // Shared by all scopes, because unrolled loops count too.
    std::string origin;   // Inside a function body, the origin of the call. Otherwise empty.
    Scope* parent = nullptr;
    Capturer capture;
  };

  Scope(const onnx::GraphProto& graph, const ShapeBuilder& builder, Setting setting)
      : graph_(graph), b_(builder), setting_(std::move(setting)) {
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      Require(initializers_.emplace(tensor.name(), &tensor).second, "the value ",
              Quote(tensor.name()), " is defined twice");
    }
  }

  void Define(const std::string& name, Value value) {
    Require(!initializers_.contains(name) && values_.emplace(name, value).second, "the value ",
            Quote(name), " is defined twice");
  }

  // Returns the graph's outputs.
  Values Run() {
    for (const onnx::NodeProto& node : graph_.node()) ImportNode(node);
    Values outputs;
    for (const onnx::ValueInfoProto& output : graph_.output())
      outputs.push_back(output.name().empty() ? Value() : Find(output.name()));
    return outputs;
  }

 private:
  Value Find(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (!initializers_.contains(name)) {
      Require(setting_.parent != nullptr, "the value ", Quote(name),
              " is used before it is defined");
      return setting_.capture(setting_.parent->Find(name));
    }
    const onnx::TensorProto& tensor = *initializers_[name];
    Builder b(b_.graph());
    if (tensor.external_data_size() == 0) return values_[name] = b.Constant(ReadTensor(tensor));
    const TensorType type{ElementTypeOf(tensor.data_type()),
                          {tensor.dims().begin(), tensor.dims().end()}};
    return values_[name] = b.Make(Op::kWeight, {}, type,
                                  {{"index", Expr(std::stoll(tensor.external_data(0).value()))}});
  }

  Values ImportAttribute(const onnx::NodeProto& node, const std::string& name,
                         const ShapeBuilder& b, const Values& inputs, const Capturer& capture) {
    const auto attribute = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
    Require(attribute != node.attribute().end() && attribute->g().input_size() == inputs.size(),
            "'", name, "' must be a graph with ", inputs.size(), " inputs");
    Scope inner(attribute->g(), b,
                {setting_.opset, setting_.nodes_left, setting_.origin, this, capture});
    for (int i = 0; i < inputs.size(); ++i) inner.Define(attribute->g().input(i).name(), inputs[i]);
    Values outputs = inner.Run();
    Require(std::ranges::count(outputs, Value()) == 0, "an output of '", name, "' has no name");
    return outputs;
  }

  Values ImportFunction(const onnx::NodeProto& call, const ShapeBuilder& b,
                        const Values& inputs) const {
    const onnx::OpSchema& schema = *onnx::OpSchemaRegistry::Schema(call.op_type(), setting_.opset);
    const onnx::FunctionProto function = FunctionFor(call, schema, setting_.opset, inputs);
    onnx::GraphProto graph;
    *graph.mutable_node() = function.node();
    BindAttributes(call, schema, graph);
    for (int i = 0; i < call.output_size(); ++i)
      graph.add_output()->set_name(call.output(i).empty() ? "" : function.output(i));
    const auto opset = std::ranges::find_if(
        function.opset_import(), [](const auto& entry) { return IsDefaultDomain(entry.domain()); });
    Scope inner(graph, b,
                {opset == function.opset_import().end() ? setting_.opset
                                                        : static_cast<int>(opset->version()),
                 setting_.nodes_left, b.origin()});
    for (int i = 0; i < function.input_size(); ++i)
      inner.Define(function.input(i), i < inputs.size() ? inputs[i] : Value());
    return inner.Run();
  }

  void Translate(const onnx::NodeProto& proto, ShapeBuilder& b) {
    Require(--*setting_.nodes_left >= 0,
            "with its loops written out, the model is past the limit of ", kMaxImportedNodes,
            " nodes");
    const OpRow* row = FindOp(proto.domain(), proto.op_type());
    if (row == nullptr) throw Unsupported("it needs the operator ", proto.op_type());
    if (setting_.origin.empty()) CheckAgainstSchema(proto, setting_.opset);
    NodeDescription description{setting_.opset, {}, ReadAttributes(proto), proto.output_size()};
    for (const std::string& name : proto.input())
      description.inputs.push_back(name.empty() ? Value() : b.Simplest(Find(name)));
    description.import_graph = [&](const std::string& attribute, ShapeBuilder& inner,
                                   const Values& inputs, const Capturer& capture) {
      return attribute.empty() ? ImportFunction(proto, inner, inputs)
                               : ImportAttribute(proto, attribute, inner, inputs, capture);
    };
    OnnxNode node(b, std::move(description));
    const Values results = row->Translate(node);
    for (int i = 0; i < proto.output_size(); ++i) {
      if (proto.output(i).empty()) continue;
      if (i >= results.size() || !results[i])
        throw Unsupported("its output ", i, " is not supported");
      Define(proto.output(i), b.Simplest(results[i]));
    }
  }

  void ImportNode(const onnx::NodeProto& proto) {
    const bool own = setting_.origin.empty();
    ShapeBuilder b(
        Builder(b_.graph(), own ? proto.op_type() + " " + NameOf(proto) : setting_.origin),
        b_.knowledge());
    try {
      Translate(proto, b);
    } catch (const Error& error) {
      throw own ? error.In("node " + b.origin()) : error;
    } catch (const std::out_of_range&) {
      throw InvalidInput("node ", b.origin(), ": an input has too few axes or elements");
    }
  }

  const onnx::GraphProto& graph_;
  ShapeBuilder b_;
  Setting setting_;
  std::unordered_map<std::string, const onnx::TensorProto*> initializers_;
  std::unordered_map<std::string, Value> values_;
};

onnx::ModelProto Parse(std::string_view stripped) {
  onnx::ModelProto proto;
  Require(proto.ParseFromString(stripped), "the file is not an ONNX model");
  return proto;
}

}  // namespace

Model Import(std::string_view stripped, const InputShapes& fixed) {
  const onnx::ModelProto proto = Parse(stripped);
  RefuseUnsupportedOperators(proto.graph());
  Require(proto.graph().output_size() > 0, "the graph has no outputs");
  Model model;
  Knowledge knowledge{Dimensions(model.symbol_names)};
  ShapeBuilder b(Builder(model.graph), knowledge);
  int64_t nodes_left = kMaxImportedNodes;
  Scope scope(proto.graph(), b, {DefaultOpset(proto), &nodes_left});
  for (const GraphInput& input : InputsOf(proto.graph(), fixed, knowledge.dimensions)) {
    scope.Define(model.input_names.emplace_back(input.name), b.Input(input.type));
  }
  model.graph.outputs = scope.Run();
  for (const onnx::ValueInfoProto& output : proto.graph().output()) {
    const Value value = model.graph.outputs[model.output_names.size()];
    Require(static_cast<bool>(value), "an output has no name");
    if (IsSequence(value))
      throw Unsupported("output ", Quote(output.name()),
                        " is a sequence; only tensors are supported");
    const int declared = output.type().tensor_type().elem_type();
    Require(declared == 0 || ElementTypeOf(declared) == value.element(), "output ",
            Quote(output.name()), " is declared with another element type than the ",
            value.element(), " that it is computed as");
    model.output_names.push_back(output.name());
  }
  return model;
}

NodesByOperator UnsupportedOperators(std::string_view stripped) {
  NodesByOperator found;
  CollectUnsupported(Parse(stripped).graph(), found);
  return found;
}

}  // namespace kiln::compiler
