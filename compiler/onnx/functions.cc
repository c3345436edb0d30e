#include "compiler/onnx/functions.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>
#include <utility>

#include "compiler/onnx/graph_edits.h"
#include "compiler/onnx/import.h"
#include "compiler/operators/op_table.h"

namespace kiln::compiler {
namespace {

constexpr int kDeepestCall = 100;

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// Counts the nodes that a model would have after inlining. A few nested calls can expand to
// billions of nodes.
class CallCounter {
 public:
  explicit CallCounter(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions())
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
  }

  // Returns the function that the node calls, or null.
  const onnx::FunctionProto* Find(const onnx::NodeProto& node) const {
    const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
    return found == functions_.end() ? nullptr : found->second;
  }

  int64_t Count(const Nodes& nodes, int depth) {
    Require(depth < kDeepestCall, "the model's functions call themselves, or nest more than ",
            kDeepestCall, " deep");
    int64_t count = 0;
    for (const onnx::NodeProto& node : nodes) {
      ++count;
      for (const onnx::AttributeProto& attribute : node.attribute())
        count += attribute.has_g() ? Count(attribute.g().node(), depth + 1) : 0;
      if (const onnx::FunctionProto* function = Find(node)) {
        if (!sizes_.contains(function))
          sizes_.emplace(function, Count(function->node(), depth + 1));
        count += sizes_[function];
      }
      Require(count <= kMaxImportedNodes,
              "with its functions written out, the model is past the limit of ", kMaxImportedNodes,
              " nodes");
    }
    return count;
  }

 private:
  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*>
      functions_;
  std::map<const onnx::FunctionProto*, int64_t> sizes_;
};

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

using DefaultOf = std::function<const onnx::AttributeProto*(const std::string& parameter)>;

// Replaces each attribute reference in a function body by the call's attribute or its default. A
// reference that has neither is dropped.
void BindAttributes(const onnx::NodeProto& call, const DefaultOf& default_of, Nodes& nodes) {
  for (onnx::NodeProto& node : nodes) {
    for (const onnx::AttributeProto& attribute : std::exchange(*node.mutable_attribute(), {})) {
      const std::string& parameter = attribute.ref_attr_name();
      const auto given =
          std::ranges::find(call.attribute(), parameter, &onnx::AttributeProto::name);
      const onnx::AttributeProto* value =
          parameter.empty() ? &attribute
                            : (given != call.attribute().end() ? &*given : default_of(parameter));
      if (value == nullptr || value->type() == onnx::AttributeProto::UNDEFINED) continue;
      onnx::AttributeProto& bound = *node.add_attribute() = *value;
      bound.set_name(attribute.name());
      if (parameter.empty() && bound.has_g())
        BindAttributes(call, default_of, *bound.mutable_g()->mutable_node());
    }
  }
}

// Makes the body of one call fit into the caller's graph.
class CallSite {
 public:
  CallSite(const onnx::NodeProto& call, const onnx::FunctionProto& function, int64_t number,
           std::optional<int64_t> opset)
      : call_(call),
        function_(function),
        suffix_(Cat("@", function.name(), ".", number)),
        opset_(opset) {
    Require(
        call.input_size() <= function.input_size() && call.output_size() <= function.output_size(),
        "node ", OriginOf(call), " has more inputs or outputs than its function");
  }

  Nodes Body() {
    for (int i = 0; i < function_.input_size(); ++i)
      names_[function_.input(i)] = i < call_.input_size() ? call_.input(i) : "";
    Nodes copies;
    for (int i = 0; i < call_.output_size(); ++i) {
      if (call_.output(i).empty() || names_.emplace(function_.output(i), call_.output(i)).second)
        continue;
      onnx::NodeProto& copy = *copies.Add();
      copy.set_op_type("Identity");
      copy.add_input(names_[function_.output(i)]);
      copy.add_output(call_.output(i));
    }
    Nodes nodes = function_.node();
    Adapt(nodes);
    BindAttributes(
        call_,
        [&](const std::string& name) {
          const auto found =
              std::ranges::find(function_.attribute_proto(), name, &onnx::AttributeProto::name);
          return found == function_.attribute_proto().end() ? nullptr : &*found;
        },
        nodes);
    nodes.MergeFrom(copies);
    return nodes;
  }

 private:
  void Rename(std::string& name) const {
    if (!name.empty()) name = names_.contains(name) ? names_.at(name) : name + suffix_;
  }

  void Adapt(Nodes& nodes) const {
    for (onnx::NodeProto& node : nodes) {
      if (!call_.name().empty() && !node.name().empty())
        node.set_name(call_.name() + "/" + node.name());
      for (std::string& name : *node.mutable_input()) Rename(name);
      for (std::string& name : *node.mutable_output()) Rename(name);
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (!attribute.has_g()) continue;
        onnx::GraphProto& graph = *attribute.mutable_g();
        for (onnx::ValueInfoProto& input : *graph.mutable_input()) Rename(*input.mutable_name());
        for (onnx::ValueInfoProto& output : *graph.mutable_output()) Rename(*output.mutable_name());
        for (onnx::TensorProto& tensor : *graph.mutable_initializer())
          Rename(*tensor.mutable_name());
        Adapt(*graph.mutable_node());
      }
      if (!opset_ || !IsDefaultDomain(node.domain()) || node.op_type() == "Constant") continue;
      onnx::AttributeProto& opset = *node.add_attribute();
      opset.set_name(kOpsetAttribute);
      opset.set_type(onnx::AttributeProto::INT);
      opset.set_i(*opset_);
    }
  }

  const onnx::NodeProto& call_;
  const onnx::FunctionProto& function_;
  std::string suffix_;
  std::optional<int64_t> opset_;
  std::map<std::string, std::string> names_;
};

class Inliner {
 public:
  Inliner(const CallCounter& functions, std::optional<int64_t> opset)
      : functions_(functions), opset_(opset) {}

  void Expand(Nodes nodes, Nodes& out) {
    for (onnx::NodeProto& node : nodes) {
      if (const onnx::FunctionProto* function = functions_.Find(node)) {
        const std::optional<int64_t> own = DefaultOpsetIn(function->opset_import());
        Expand(CallSite(node, *function, calls_++, own == opset_ ? std::nullopt : own).Body(), out);
        continue;
      }
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (!attribute.has_g()) continue;
        Nodes& inner = *attribute.mutable_g()->mutable_node();
        Expand(std::exchange(inner, {}), inner);
      }
      Require(++nodes_ <= kMaxImportedNodes,
              "with its functions written out, the model is past the limit of ", kMaxImportedNodes,
              " nodes");
      *out.Add() = std::move(node);
    }
  }

 private:
  const CallCounter& functions_;
  std::optional<int64_t> opset_;
  int64_t calls_ = 0;
  int64_t nodes_ = 0;
};

}  // namespace

std::optional<int64_t> DefaultOpsetIn(
    const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
  std::optional<int64_t> highest;
  for (const onnx::OperatorSetIdProto& entry : imports) {
    if (IsDefaultDomain(entry.domain()))
      highest = std::max(highest, std::optional(entry.version()));
  }
  return highest;
}

// A model that imports none of ONNX's own operators gets the newest, for the sake of its functions.
int DefaultOpset(const onnx::ModelProto& model) {
  const int newest = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
  const std::optional<int64_t> named = DefaultOpsetIn(model.opset_import());
  const auto needs_one = [](const onnx::NodeProto& node) {
    return IsDefaultDomain(node.domain()) && node.op_type() != "Identity" &&
           std::ranges::count(node.attribute(), kOpsetAttribute, &onnx::AttributeProto::name) == 0;
  };
  Require(named || std::ranges::none_of(model.graph().node(), needs_one),
          "the model names no opset for ONNX's own operators");
  const int64_t opset = named.value_or(newest);
  if (opset < 1 || opset > newest)
    throw Unsupported("opset ", opset, " is not supported; ", kOldestOpset, " to ", newest, " are");
  return static_cast<int>(opset);
}

void InlineFunctions(onnx::ModelProto& model) {
  if (model.functions_size() == 0) return;
  CallCounter functions(model);
  functions.Count(model.graph().node(), 0);
  // Only calls use the defaults, but a graph among them may hold calls too.
  for (const onnx::FunctionProto& function : model.functions()) {
    for (const onnx::AttributeProto& attribute : function.attribute_proto()) {
      for (const onnx::NodeProto& node : attribute.g().node()) {
        if (functions.Find(node) != nullptr ||
            std::ranges::any_of(node.attribute(), &onnx::AttributeProto::has_g))
          throw Unsupported("the default of the attribute '", attribute.name(),
                            "' of the function '", function.name(),
                            "' is a graph with calls or graphs in it");
      }
    }
  }
  Nodes& nodes = *model.mutable_graph()->mutable_node();
  Inliner(functions, DefaultOpsetIn(model.opset_import())).Expand(std::exchange(nodes, {}), nodes);
}

OperatorBody BodyOfOperator(const onnx::NodeProto& node, int opset, const Values& inputs) {
  const onnx::OpSchema& schema = *onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
  const onnx::FunctionProto function = FunctionFor(node, schema, opset, inputs);
  OperatorBody body{{}, static_cast<int>(DefaultOpsetIn(function.opset_import()).value_or(opset))};
  *body.graph.mutable_node() = function.node();
  BindAttributes(
      node, [&](const std::string& name) { return &schema.attributes().at(name).default_value; },
      *body.graph.mutable_node());
  for (const std::string& name : function.input()) body.graph.add_input()->set_name(name);
  for (int i = 0; i < node.output_size(); ++i)
    body.graph.add_output()->set_name(node.output(i).empty() ? "" : function.output(i));
  return body;
}

}  // namespace kiln::compiler
