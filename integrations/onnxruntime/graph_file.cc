#include "integrations/onnxruntime/graph_file.h"

#include <kj/encoding.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <unordered_set>

#include "kiln/tensor.h"

namespace kiln::integrations {
namespace {

using Json = nlohmann::json;

constexpr const char* kWeightsFile = "weights";

// These three write a field as the JSON form of protocol buffers wants it.
Json FieldOf(int64_t value) { return value; }
Json FieldOf(float value) {
  if (std::isfinite(value)) return value;
  if (std::isnan(value)) return "NaN";
  return value > 0 ? "Infinity" : "-Infinity";
}
Json FieldOf(const std::string& bytes) {
  return kj::encodeBase64(kj::arrayPtr(bytes.data(), bytes.size()).asBytes()).cStr();
}

template <typename T>
Json OneValueOf(const Ort::ConstOpAttr& attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return FieldOf(value);
}

template <typename T>
Json ValuesOf(const Ort::ConstOpAttr& attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  Json list = Json::array();
  for (const T& value : values) list.push_back(FieldOf(value));
  return list;
}

// Only tensors can enter or leave a bundle, so any other type is given without its details.
Json TypeOf(const Ort::ConstTypeInfo& type) {
  if (type.GetONNXType() == ONNX_TYPE_OPTIONAL) return {{"optional_type", Json::object()}};
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) return {{"sequence_type", Json::object()}};
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  const std::vector<int64_t> sizes = tensor.GetShape();
  const std::vector<const char*> names = tensor.GetSymbolicDimensions();
  Json dimensions = Json::array();
  for (size_t i = 0; i < sizes.size(); ++i) {
    dimensions.push_back(sizes[i] >= 0 ? Json{{"dim_value", sizes[i]}}
                                       : Json{{"dim_param", names[i]}});
  }
  Json json = {{"elem_type", tensor.GetElementType()}};
  // Version 1.23 does not tell a scalar from a tensor whose rank is unknown.
  if (!sizes.empty() || (host_version >= HostVersion{1, 24} && tensor.HasShape()))
    json["shape"] = {{"dim", dimensions}};
  return {{"tensor_type", json}};
}

Json ValueOf(const Ort::ConstValueInfo& value) {
  Json json = {{"name", value.GetName()}};
  const OrtTypeInfo* type = nullptr;
  if (Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(value, &type)).IsOK() && type != nullptr)
    json["type"] = TypeOf(Ort::ConstTypeInfo(type));
  return json;
}

Json NamesOf(const std::vector<Ort::ConstValueInfo>& values) {
  Json names = Json::array();
  for (const Ort::ConstValueInfo& value : values) names.push_back(value ? value.GetName() : "");
  return names;
}

class GraphWriter {
 public:
  explicit GraphWriter(const std::filesystem::path& folder)
      : weights_(folder / kWeightsFile, std::ios::binary) {}

  // Takes the graph as a whole model, whose inputs are all the values that come from outside it.
  Json Model(const Ort::ConstGraph& source) {
    Json graph = {{"name", source.GetName()}};
    std::unordered_set<std::string> known;
    std::unordered_set<std::string> computed;
    for (const Ort::ConstNode& node : source.GetNodes()) {
      for (const Ort::ConstValueInfo& value : ValuesReadBy(node)) {
        if (known.insert(value.GetName()).second) AddOutsideValue(value, graph);
      }
      for (const Ort::ConstValueInfo& value : node.GetOutputs()) {
        if (!value) continue;
        known.insert(*computed.insert(value.GetName()).first);
        graph["value_info"].push_back(ValueOf(value));
      }
      graph["node"].push_back(NodeOrStandIn(node));
    }
    for (const Ort::ConstValueInfo& output : source.GetOutputs()) {
      if (computed.erase(output.GetName()) > 0) graph["output"].push_back(ValueOf(output));
    }
    weights_.close();
    if (!weights_) throw Error("cannot write the weights into a temporary folder");
    Json opsets = Json::array();
    for (const auto& [domain, version] : source.GetOperatorSets()) {
      if (domains_.contains(domain)) opsets.push_back({{"domain", domain}, {"version", version}});
    }
    if (opsets.empty()) opsets.push_back({{"domain", "ai.onnx.ml"}, {"version", 1}});
    return {{"ir_version", source.GetOnnxIRVersion()},
            {"opset_import", opsets},
            {"graph", std::move(graph)}};
  }

 private:
  void AddOutsideValue(const Ort::ConstValueInfo& value, Json& graph) {
    Json described = ValueOf(value);
    const Json::json_pointer element("/type/tensor_type/elem_type");
    if (value.IsConstantInitializer() &&
        described.value(element, 0) != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
      graph["initializer"].push_back(Initializer(value));
    } else {
      graph["input"].push_back(std::move(described));
    }
  }

  Json Initializer(const Ort::ConstValueInfo& value) {
    Ort::ConstValue data{nullptr};
    Ort::ThrowOnError(value.GetInitializer(data));
    Json tensor = TensorOf(data);
    tensor["name"] = value.GetName();
    return tensor;
  }

  Json TensorOf(const Ort::ConstValue& value) {
    const auto type = value.GetTensorTypeAndShapeInfo();
    const auto bytes = static_cast<std::streamsize>(value.GetTensorSizeInBytes());
    const Json place = {{{"key", "location"}, {"value", kWeightsFile}},
                        {{"key", "offset"}, {"value", std::to_string(weights_.tellp())}},
                        {{"key", "length"}, {"value", std::to_string(bytes)}}};
    weights_.write(static_cast<const char*>(value.GetTensorRawData()), bytes);
    return {{"data_type", type.GetElementType()},
            {"dims", type.GetShape()},
            {"data_location", "EXTERNAL"},
            {"external_data", place}};
  }

  Json NodeOrStandIn(const Ort::ConstNode& node) {
    std::string domain = node.GetEpName();
    try {
      if (domain.empty()) return NodeOf(node);
    } catch (const Ort::Exception&) {
      domain = "unreadable";
    }
    return {{"name", node.GetName()},
            {"op_type", node.GetOperatorType()},
            {"domain", domain},
            {"input", NamesOf(ValuesReadBy(node))},
            {"output", NamesOf(node.GetOutputs())}};
  }

  Json NodeOf(const Ort::ConstNode& node) {
    Json attributes = Json::array();
    for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
      if (attribute.GetType() == ORT_OP_ATTR_GRAPH) continue;
      attributes.push_back(AttributeOf(attribute));
      attributes.back()["name"] = attribute.GetName();
    }
    for (const auto& [name, graph] : node.GetSubgraphs())
      attributes.push_back({{"name", name}, {"type", "GRAPH"}, {"g", Subgraph(graph)}});
    // ONNX Runtime lists attributes in the order of a hash table, which must not reach a cache key.
    std::sort(attributes.begin(), attributes.end(),
              [](const Json& a, const Json& b) { return a["name"] < b["name"]; });
    return {{"name", node.GetName()},
            {"op_type", node.GetOperatorType()},
            {"domain", *domains_.insert(node.GetDomain()).first},
            {"input", NamesOf(node.GetInputs())},
            {"output", NamesOf(node.GetOutputs())},
            {"attribute", std::move(attributes)}};
  }

  Json AttributeOf(const Ort::ConstOpAttr& attribute) {
    switch (attribute.GetType()) {
      case ORT_OP_ATTR_INT:
        return {{"type", "INT"}, {"i", OneValueOf<int64_t>(attribute)}};
      case ORT_OP_ATTR_INTS:
        return {{"type", "INTS"}, {"ints", ValuesOf<int64_t>(attribute)}};
      case ORT_OP_ATTR_FLOAT:
        return {{"type", "FLOAT"}, {"f", OneValueOf<float>(attribute)}};
      case ORT_OP_ATTR_FLOATS:
        return {{"type", "FLOATS"}, {"floats", ValuesOf<float>(attribute)}};
      case ORT_OP_ATTR_STRING:
        return {{"type", "STRING"}, {"s", OneValueOf<std::string>(attribute)}};
      case ORT_OP_ATTR_STRINGS:
        return {{"type", "STRINGS"}, {"strings", ValuesOf<std::string>(attribute)}};
      default:
        Ort::Value tensor;
        Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
        return {{"type", "TENSOR"}, {"t", TensorOf(tensor.GetConst())}};
    }
  }

  Json Subgraph(const Ort::ConstGraph& source) {
    Json graph = {{"name", source.GetName()}};
    for (const Ort::ConstValueInfo& value : source.GetInputs()) {
      if (!value.IsConstantInitializer()) graph["input"].push_back(ValueOf(value));
    }
    for (const Ort::ConstValueInfo& value : source.GetInitializers()) {
      if (!value.IsFromOuterScope()) graph["initializer"].push_back(Initializer(value));
    }
    for (const Ort::ConstNode& node : source.GetNodes()) graph["node"].push_back(NodeOf(node));
    for (const Ort::ConstValueInfo& value : source.GetOutputs())
      graph["output"].push_back(ValueOf(value));
    return graph;
  }

  std::ofstream weights_;
  std::set<std::string> domains_;  // Those that the nodes use.
};

}  // namespace

std::vector<Ort::ConstValueInfo> ValuesReadBy(const Ort::ConstNode& node) {
  std::vector<Ort::ConstValueInfo> values = node.GetInputs();
  std::erase_if(values, [](const Ort::ConstValueInfo& value) { return !value; });
  for (const Ort::ConstValueInfo& value : node.GetImplicitInputs()) values.push_back(value);
  return values;
}

std::filesystem::path WriteGraph(const Ort::ConstGraph& graph,
                                 const std::filesystem::path& folder) {
  std::filesystem::path path = folder / "model.onnxjson";
  std::ofstream file(path);
  file << GraphWriter(folder).Model(graph);
  file.close();
  if (!file) throw Error("cannot write " + path.string());
  return path;
}

}  // namespace kiln::integrations
