#include "compiler/onnx/metadata.h"

#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "base/message.h"
#include "compiler/onnx/tensor_proto.h"
#include "protocol/bundle/bundle.capnp.h"
#include "protocol/bundle/bundle_header.h"

namespace kiln::compiler {
namespace {

constexpr uint64_t kMetadataBlockBytes = 1024;
constexpr uint64_t kMaxMetadataBytes = uint64_t{32} << 20;

void AddLabels(const onnx::GraphProto& graph, std::map<std::string, std::string>& properties) {
  std::map<std::string, std::string> labels;  // By the name of a value.
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.output_size() != 1 || node.input_size() != 1) continue;
    if (node.op_type() == "Identity" && labels.contains(node.input(0)))
      labels[node.output(0)] = labels[node.input(0)];
    if (node.op_type() != "ZipMap") continue;
    nlohmann::json list = nlohmann::json::array();
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      for (const int64_t label : attribute.ints()) list.push_back(label);
      for (const std::string& label : attribute.strings()) list.push_back(label);
    }
    labels[node.output(0)] = list.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  for (const onnx::ValueInfoProto& output : graph.output()) {
    if (labels.contains(output.name()))
      properties["kiln.labels." + output.name()] = labels[output.name()];
  }
}

}  // namespace

onnx::TensorProto MetadataOf(const onnx::ModelProto& model, std::string_view adapter_slots) {
  std::map<std::string, std::string> properties;
  for (const auto& entry : model.metadata_props()) properties[entry.key()] = entry.value();
  AddLabels(model.graph(), properties);
  uint64_t size = model.producer_name().size() + model.graph().name().size() +
                  model.domain().size() + model.doc_string().size() +
                  model.graph().doc_string().size();
  for (const auto& [key, value] : properties)
    size += key.size() + value.size() + protocol::kAlignment;
  Require(size <= kMaxMetadataBytes, "the model's metadata is past the limit of ",
          kMaxMetadataBytes >> 20, " MiB");

  Draft<schema::Metadata> metadata;
  metadata->setProducerName(model.producer_name());
  metadata->setGraphName(model.graph().name());
  metadata->setDomain(model.domain());
  metadata->setDescription(model.doc_string());
  metadata->setGraphDescription(model.graph().doc_string());
  metadata->setVersion(model.model_version());
  auto list = metadata->initProperties(properties.size());
  for (uint32_t i = 0; const auto& [key, value] : properties) {
    list[i].setKey(key);
    list[i++].setValue(value);
  }
  if (!adapter_slots.empty())
    metadata->setAdapterSlots(*Parsed<schema::AdapterSlots>(adapter_slots));
  std::string bytes = metadata.Bytes();
  bytes.resize(protocol::AlignUp(bytes.size(), kMetadataBlockBytes));
  onnx::TensorProto tensor;
  tensor.set_name(kMetadataName);
  tensor.set_data_type(onnx::TensorProto::UINT8);
  tensor.add_dims(std::ssize(bytes));
  tensor.set_raw_data(std::move(bytes));
  return tensor;
}

}  // namespace kiln::compiler
