#include "compiler/onnx/import.h"

#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <unordered_map>

#include "compiler/onnx/onnx_node.h"
#include "compiler/onnx/op_table.h"
#include "compiler/onnx/tensor_proto.h"

namespace kiln {
namespace {

// How messages name a node. Many exporters leave nodes unnamed, but never their outputs.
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

void CollectUnsupported(const onnx::GraphProto& graph,
                        std::map<std::string, std::vector<std::string>>& found) {
  for (const onnx::NodeProto& node : graph.node()) {
    if (FindOp(node.domain(), node.op_type()) == nullptr && node.op_type() != "Constant") {
      found[node.domain().empty() ? node.op_type() : node.domain() + "." + node.op_type()]
          .push_back(NameOf(node));
    }
    for (const onnx::AttributeProto& attribute : node.attribute())
      CollectUnsupported(attribute.g(), found);
  }
}

void RefuseUnsupportedOperators(const onnx::GraphProto& graph) {
  std::map<std::string, std::vector<std::string>> found;
  CollectUnsupported(graph, found);
  std::vector<std::string> items;
  for (const auto& [op, nodes] : found) {
    items.push_back(Cat(op, " (node ", nodes[0],
                        nodes.size() > 1 ? Cat(" and ", nodes.size() - 1, " more") : "", ")"));
  }
  if (!items.empty())
    throw Unsupported("unsupported operator", items.size() > 1 ? "s: " : ": ", Join(items));
}

int DefaultOpset(const onnx::ModelProto& model) {
  const auto found = std::ranges::find_if(
      model.opset_import(), [](const auto& entry) { return IsDefaultDomain(entry.domain()); });
  Require(found != model.opset_import().end(), "the model names no opset for ONNX's own operators");
  const int newest = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
  if (found->version() < kOldestOpset || found->version() > newest) {
    throw Unsupported("opset ", found->version(), " is not supported; ", kOldestOpset, " to ",
                      newest, " are");
  }
  return static_cast<int>(found->version());
}

class Importer {
 public:
  Importer(const onnx::ModelProto& proto, const InputShapes& fixed)
      : graph_(proto.graph()), fixed_(fixed) {
    RefuseUnsupportedOperators(graph_);
    opset_ = DefaultOpset(proto);
  }

  Model Run() {
    for (const onnx::TensorProto& tensor : graph_.initializer()) {
      Require(initializers_.emplace(tensor.name(), &tensor).second, "the value ",
              Quote(tensor.name()), " is defined twice");
    }
    ImportInputs();
    for (const onnx::NodeProto& node : graph_.node()) ImportNode(node);
    Require(graph_.output_size() > 0, "the graph has no outputs");
    for (const onnx::ValueInfoProto& output : graph_.output()) {
      const Value value = Find(output.name());
      const int declared = output.type().tensor_type().elem_type();
      Require(declared == 0 || ElementTypeOf(declared) == value.element(), "output ",
              Quote(output.name()), " is declared with another element type than the ",
              value.element(), " that it is computed as");
      model_.graph.outputs.push_back(value);
      model_.output_names.push_back(output.name());
    }
    return std::move(model_);
  }

 private:
  void ImportInputs() {
    std::vector<const onnx::ValueInfoProto*> inputs;
    for (const onnx::ValueInfoProto& input : graph_.input()) {
      if (initializers_.contains(input.name())) continue;
      inputs.push_back(&input);
      model_.input_names.push_back(input.name());
    }
    for (const auto& [name, shape] : fixed_.shapes) {
      Require(std::ranges::count(model_.input_names, name) > 0, "a shape is given for ",
              Quote(name), ", which is not an input; the inputs are ", Join(model_.input_names));
    }
    dimensions_ = fixed_.dimensions;
    for (const onnx::ValueInfoProto* input : inputs) BindGivenShape(*input);
    for (const onnx::ValueInfoProto* input : inputs) {
      try {
        Define(input->name(), Builder(model_.graph).Input(TypeOf(*input)));
      } catch (const Error& error) {
        throw error.In("input " + Quote(input->name()));
      }
    }
  }

  // A shape given for one input also fixes its named dimensions in the others.
  void BindGivenShape(const onnx::ValueInfoProto& input) {
    const auto given = fixed_.shapes.find(input.name());
    if (given == fixed_.shapes.end() || !input.type().tensor_type().has_shape()) return;
    const auto& declared = input.type().tensor_type().shape().dim();
    Require(declared.size() == given->second.size(), "input ", Quote(input.name()), " has ",
            declared.size(), " dimensions, and the given shape has ", given->second.size());
    for (int d = 0; d < declared.size(); ++d) {
      const int64_t size = given->second[d];
      if (IsNamed(declared[d])) dimensions_.emplace(declared[d].dim_param(), size);
      const std::optional<int64_t> known = SizeOf(declared[d]);
      Require(known.value_or(size) == size, "dimension ", d, " of input ", Quote(input.name()),
              " is ", known.value_or(0), ", and the given shape has ", size);
    }
  }

  static bool IsNamed(const onnx::TensorShapeProto::Dimension& dimension) {
    return !dimension.dim_param().empty() && dimension.dim_param() != "?";
  }

  // Some exporters write an open dimension as -1.
  std::optional<int64_t> SizeOf(const onnx::TensorShapeProto::Dimension& dimension) const {
    if (dimension.has_dim_value() && dimension.dim_value() >= 0) return dimension.dim_value();
    const auto found = dimensions_.find(dimension.dim_param());
    return found == dimensions_.end() ? std::nullopt : std::optional(found->second);
  }

  TensorType TypeOf(const onnx::ValueInfoProto& input) const {
    if (!input.type().has_tensor_type()) throw Unsupported("only tensors are supported");
    const onnx::TypeProto::Tensor& declared = input.type().tensor_type();
    TensorType type{ElementTypeOf(declared.elem_type())};
    if (const auto given = fixed_.shapes.find(input.name()); given != fixed_.shapes.end()) {
      type.shape = ToExprs(given->second);
      return type;
    }
    if (!declared.has_shape()) throw Unsupported("it has no shape; give one with --shape");
    for (const auto& dimension : declared.shape().dim()) {
      const std::optional<int64_t> size = SizeOf(dimension);
      if (!size) {
        throw Unsupported("dimension ", type.shape.size(), " is open; fix it with --shape",
                          IsNamed(dimension) ? " or --dim " + dimension.dim_param() + "=N" : "");
      }
      type.shape.emplace_back(*size);
    }
    return type;
  }

  void Define(const std::string& name, Value value) {
    Require(!initializers_.contains(name) && values_.emplace(name, value).second, "the value ",
            Quote(name), " is defined twice");
  }

  Value Find(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    Require(initializers_.contains(name), "the value ", Quote(name),
            " is used before it is defined");
    const onnx::TensorProto& tensor = *initializers_[name];
    Builder b(model_.graph);
    if (tensor.external_data_size() == 0) return values_[name] = b.Constant(ReadTensor(tensor));
    const TensorType type{ElementTypeOf(tensor.data_type()),
                          {tensor.dims().begin(), tensor.dims().end()}};
    return values_[name] = b.Make(Op::kWeight, {}, type,
                                  {{"index", Expr(std::stoll(tensor.external_data(0).value()))}});
  }

  void CheckAgainstSchema(const onnx::NodeProto& node) const {
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset_);
    if (schema == nullptr) {
      // ONNX Runtime's optimiser writes this one into models of earlier opsets.
      Require(node.op_type() == "LayerNormalization", "opset ", opset_, " has no such operator");
      return;
    }
    try {
      if (!schema->Deprecated()) schema->Verify(node);
    } catch (const std::runtime_error& error) {
      throw InvalidInput(error.what());
    }
  }

  void ImportNode(const onnx::NodeProto& proto) {
    const std::string origin = proto.op_type() + " " + NameOf(proto);
    try {
      const OpRow* row = FindOp(proto.domain(), proto.op_type());
      if (row == nullptr) throw Unsupported("string and sparse constants are not supported");
      CheckAgainstSchema(proto);
      Values inputs;
      for (const std::string& name : proto.input())
        inputs.push_back(name.empty() ? Value() : Find(name));
      OnnxNode node(Builder(model_.graph, origin), known_, opset_, inputs, ReadAttributes(proto),
                    proto.output_size());
      const Values results = row->Translate(node);
      for (int i = 0; i < proto.output_size(); ++i) {
        if (proto.output(i).empty()) continue;
        if (i >= results.size()) throw Unsupported("its output ", i, " is not supported");
        Define(proto.output(i), results[i]);
      }
    } catch (const Error& error) {
      throw error.In("node " + origin);
    }
  }

  const onnx::GraphProto& graph_;
  const InputShapes& fixed_;
  int opset_ = 0;
  Model model_;
  KnownValues known_;
  std::map<std::string, int64_t> dimensions_;
  std::unordered_map<std::string, const onnx::TensorProto*> initializers_;
  std::unordered_map<std::string, Value> values_;
};

}  // namespace

Model Import(std::string_view stripped, const InputShapes& fixed) {
  onnx::ModelProto proto;
  Require(proto.ParseFromString(stripped), "the file is not an ONNX model");
  return Importer(proto, fixed).Run();
}

}  // namespace kiln
