#include "compiler/partition/indexed_model.h"

#include <algorithm>
#include <climits>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "compiler/ir/scanner.h"
#include "compiler/onnx/functions.h"
#include "compiler/onnx/graph_edits.h"
#include "compiler/onnx/graph_inputs.h"

namespace kiln::compiler {
namespace {

// The first version of ONNX's IR in which an initializer need not be an input.
constexpr int64_t kIrOfConstantInitializers = 4;

// The nodes of a function may use domains that only the function imports.
void InlineWithOpsets(onnx::ModelProto& model) {
  InlineFunctions(model);
  for (const onnx::FunctionProto& function : std::exchange(*model.mutable_functions(), {})) {
    for (const onnx::OperatorSetIdProto& opset : function.opset_import()) {
      if (std::ranges::count(model.opset_import(), opset.domain(),
                             &onnx::OperatorSetIdProto::domain) == 0)
        *model.add_opset_import() = opset;
    }
  }
}

void MakeConstantsInitializers(onnx::GraphProto& graph) {
  for (onnx::NodeProto& node : std::exchange(*graph.mutable_node(), {})) {
    if (onnx::TensorProto tensor; ConstantToTensor(node, tensor)) {
      *graph.add_initializer() = std::move(tensor);
    } else {
      *graph.add_node() = std::move(node);
    }
  }
  std::unordered_set<std::string> names;
  for (const onnx::TensorProto& tensor : graph.initializer()) names.insert(tensor.name());
  for (onnx::ValueInfoProto& input : std::exchange(*graph.mutable_input(), {})) {
    if (!names.contains(input.name())) *graph.add_input() = std::move(input);
  }
}

// Puts the values that have a place first, in the order of their places.
void SortByPlace(std::vector<std::string>& values,
                 const std::unordered_map<std::string, int>& places) {
  std::ranges::stable_sort(values, {}, [&](const std::string& value) {
    return places.contains(value) ? places.at(value) : INT_MAX;
  });
}

}  // namespace

IndexedModel::IndexedModel(ModelSource& source, const PartitionOptions& options)
    : proto_(source.Parse()) {
  InlineWithOpsets(proto_);
  proto_.set_ir_version(std::max(proto_.ir_version(), kIrOfConstantInitializers));
  onnx::GraphProto& graph = *proto_.mutable_graph();
  SortNodes(graph);
  for (const auto* values : {&graph.value_info(), &graph.output()}) {
    for (const onnx::ValueInfoProto& value : *values) {
      if (value.has_type()) declared_[value.name()] = value.type();
    }
  }
  if (!options.outputs.empty()) KeepOnly(options.outputs, graph);
  MakeConstantsInitializers(graph);
  FixShapes(options);
  Index();
}

void IndexedModel::FixShapes(const PartitionOptions& options) {
  for (const onnx::ValueInfoProto& input : proto_.graph().input()) {
    input_names_.insert(input.name());
    for (const auto& dimension : input.type().tensor_type().shape().dim())
      dimension_names_.insert(dimension.dim_param());
  }
  InputShapes fixed = options.shapes;
  for (const auto& entry : options.shared_shapes.shapes) {
    if (input_names_.contains(entry.first)) fixed.shapes.insert(entry);
  }
  for (const auto& entry : options.shared_shapes.dimensions) {
    if (dimension_names_.contains(entry.first)) fixed.dimensions.insert(entry);
  }
  WriteFixedShapes(fixed, *proto_.mutable_graph());
}

void IndexedModel::Index() {
  const onnx::GraphProto& graph = proto_.graph();
  for (const onnx::TensorProto& tensor : graph.initializer()) constants_[tensor.name()] = &tensor;
  for (int i = 0; i < graph.input_size(); ++i) {
    input_places_.emplace(graph.input(i).name(), i);
    declared_[graph.input(i).name()] = graph.input(i).type();
  }
  for (int i = 0; i < graph.output_size(); ++i) output_places_.emplace(graph.output(i).name(), i);
  for (int i = 0; i < size(); ++i) {
    std::unordered_set<std::string> names;
    AddNamesRead(node(i), names);
    names.erase("");
    std::ranges::sort(reads_.emplace_back(names.begin(), names.end()));
    for (const std::string& name : names) readers_[name].push_back(i);
    for (const std::string& name : node(i).output()) {
      Require(name.empty() || producers_.emplace(name, i).second, "the value ", Quote(name),
              " is defined twice");
    }
  }
}

const std::vector<int>& IndexedModel::ReadersOf(const std::string& value) const {
  static const std::vector<int> kNone;
  const auto found = readers_.find(value);
  return found == readers_.end() ? kNone : found->second;
}

int IndexedModel::ProducerOf(const std::string& value) const {
  const auto found = producers_.find(value);
  return found == producers_.end() ? -1 : found->second;
}

const onnx::TensorProto* IndexedModel::ConstantNamed(const std::string& value) const {
  const auto found = constants_.find(value);
  return found == constants_.end() ? nullptr : found->second;
}

GraphPart IndexedModel::PartOf(const std::vector<int>& nodes, const TypesByName& types) const {
  GraphPart part{nodes};
  onnx::ModelProto model;
  *model.mutable_opset_import() = proto_.opset_import();
  onnx::GraphProto& graph = *model.mutable_graph();
  const auto is_inside = [&](int index) { return std::ranges::binary_search(nodes, index); };
  std::unordered_set<std::string> seen;
  for (const int index : nodes) {
    *graph.add_node() = node(index);
    for (const std::string& name : ReadBy(index)) {
      if (is_inside(ProducerOf(name)) || !seen.insert(name).second) continue;
      if (const onnx::TensorProto* constant = ConstantNamed(name)) {
        *graph.add_initializer() = *constant;
      } else {
        part.inputs.push_back(name);
      }
    }
    for (const std::string& name : node(index).output()) {
      if (IsOutput(name) || !std::ranges::all_of(ReadersOf(name), is_inside))
        part.outputs.push_back(name);
    }
  }
  SortByPlace(part.inputs, input_places_);
  SortByPlace(part.outputs, output_places_);
  for (const std::string& name : part.inputs) {
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(name);
    if (types.contains(name)) *input.mutable_type() = types.at(name);
  }
  for (const std::string& name : part.outputs) graph.add_output()->set_name(name);
  part.model = model.SerializeAsString();
  return part;
}

}  // namespace kiln::compiler
