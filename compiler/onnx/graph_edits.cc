#include "compiler/onnx/graph_edits.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <map>
#include <queue>
#include <ranges>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "compiler/ir/scanner.h"
#include "compiler/onnx/tensor_proto.h"

namespace kiln::compiler {
namespace {

template <typename List, typename Keep>
void Filter(List& list, const Keep& keep) {
  List kept;
  for (auto& item : list) {
    if (keep(item)) *kept.Add() = std::move(item);
  }
  list.Swap(&kept);
}

}  // namespace

void AddNamesRead(const onnx::NodeProto& node, std::unordered_set<std::string>& names) {
  names.insert(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    const onnx::GraphProto& body = attribute.g();
    std::unordered_set<std::string> read;
    for (const onnx::NodeProto& inner : body.node()) AddNamesRead(inner, read);
    for (const onnx::ValueInfoProto& output : body.output()) read.insert(output.name());
    for (const onnx::NodeProto& inner : body.node()) {
      for (const std::string& output : inner.output()) read.erase(output);
    }
    for (const onnx::ValueInfoProto& input : body.input()) read.erase(input.name());
    for (const onnx::TensorProto& tensor : body.initializer()) read.erase(tensor.name());
    names.merge(read);
  }
}

bool ConstantToTensor(onnx::NodeProto& node, onnx::TensorProto& tensor) {
  if (node.op_type() != "Constant" || !node.domain().empty() || node.attribute_size() != 1 ||
      node.output_size() != 1)
    return false;
  onnx::AttributeProto& value = *node.mutable_attribute(0);
  if (value.name() == "value") {
    tensor.Swap(value.mutable_t());
  } else if (value.name() == "value_float" || value.name() == "value_floats") {
    tensor.set_data_type(onnx::TensorProto::FLOAT);
    *tensor.mutable_float_data() = value.floats();
    value.name().ends_with('s') ? tensor.add_dims(value.floats_size())
                                : tensor.add_float_data(value.f());
  } else if (value.name() == "value_int" || value.name() == "value_ints") {
    tensor.set_data_type(onnx::TensorProto::INT64);
    *tensor.mutable_int64_data() = value.ints();
    value.name().ends_with('s') ? tensor.add_dims(value.ints_size())
                                : tensor.add_int64_data(value.i());
  } else {
    return false;
  }
  tensor.set_name(node.output(0));
  return true;
}

void SortNodes(onnx::GraphProto& graph) {
  std::unordered_map<std::string, int> producers;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).output()) producers.emplace(name, i);
    for (onnx::AttributeProto& attribute : *graph.mutable_node(i)->mutable_attribute()) {
      if (attribute.has_g()) SortNodes(*attribute.mutable_g());
    }
  }
  producers.erase("");
  std::vector<int> waiting(graph.node_size());
  std::vector<std::vector<int>> readers(graph.node_size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < graph.node_size(); ++i) {
    std::unordered_set<std::string> names;
    AddNamesRead(graph.node(i), names);
    for (const std::string& name : names) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }
  google::protobuf::RepeatedPtrField<onnx::NodeProto> sorted;
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    *sorted.Add() = std::move(*graph.mutable_node(next));
    for (const int reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (int i = 0; i < graph.node_size(); ++i) {
    if (waiting[i] > 0)
      throw InvalidInput("node ", OriginOf(graph.node(i)), " depends on a cycle in the graph");
  }
  graph.mutable_node()->Swap(&sorted);
}

void MakeOverridable(const std::vector<std::string>& names, onnx::GraphProto& graph) {
  for (const std::string& name : std::set(names.begin(), names.end())) {
    const auto tensor =
        std::ranges::find(*graph.mutable_initializer(), name, &onnx::TensorProto::name);
    Require(tensor != graph.mutable_initializer()->end(), "there is no initializer ", Quote(name),
            " to make overridable");
    tensor->set_name(Cat(kDefaultPrefix, name));
    if (std::ranges::count(graph.input(), name, &onnx::ValueInfoProto::name) > 0) continue;
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(name);
    onnx::TypeProto::Tensor& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(tensor->data_type());
    onnx::TensorShapeProto& shape = *type.mutable_shape();
    for (const int64_t size : tensor->dims()) shape.add_dim()->set_dim_value(size);
  }
}

std::string NodeName(const onnx::NodeProto& node) {
  return Quote(node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name());
}

std::string OriginOf(const onnx::NodeProto& node) { return node.op_type() + " " + NodeName(node); }

void KeepOnly(const std::vector<std::string>& outputs, onnx::GraphProto& graph) {
  std::unordered_set<std::string> needed(outputs.begin(), outputs.end());
  std::unordered_set<std::string> defined;
  std::unordered_set<const onnx::NodeProto*> kept;
  for (const onnx::NodeProto& node : graph.node() | std::views::reverse) {
    defined.insert(node.output().begin(), node.output().end());
    if (std::ranges::none_of(node.output(), [&](const std::string& name) {
          return !name.empty() && needed.contains(name);
        }))
      continue;
    kept.insert(&node);
    AddNamesRead(node, needed);
  }
  for (const onnx::ValueInfoProto& input : graph.input()) defined.insert(input.name());
  for (const onnx::TensorProto& tensor : graph.initializer()) defined.insert(tensor.name());
  std::vector<std::string> declared;
  for (const onnx::ValueInfoProto& output : graph.output()) declared.push_back(output.name());
  graph.clear_output();
  for (const std::string& name : outputs) {
    Require(!name.empty() && defined.contains(name), "there is no value ", Quote(name),
            " to output; the model's own outputs are ", Join(declared));
    graph.add_output()->set_name(name);
  }
  Filter(*graph.mutable_node(), [&](const onnx::NodeProto& node) { return kept.contains(&node); });
  Filter(*graph.mutable_input(), [&](const auto& input) { return needed.contains(input.name()); });
  Filter(*graph.mutable_initializer(),
         [&](const auto& tensor) { return needed.contains(tensor.name()); });
}

}  // namespace kiln::compiler
