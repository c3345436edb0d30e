#include "compiler/partition/context_model.h"

#include <onnx/defs/attr_proto_util.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <functional>
#include <set>
#include <unordered_set>
#include <utility>

#include "base/atomic_file.h"
#include "base/error.h"
#include "compiler/onnx/functions.h"
#include "compiler/onnx/graph_edits.h"
#include "compiler/onnx/model_source.h"

namespace kiln::compiler {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kContextDomain = "com.microsoft";
constexpr size_t kDigitsInName = 16;
// Past this total, the weights that stay with ONNX Runtime go into a file of their own. Small ones
// stay inside even then, because ONNX Runtime's shape inference reads no other file.
constexpr size_t kMaxInsideBytes = size_t{64} << 20;
constexpr size_t kSmallTensorBytes = 1024;
constexpr size_t kDataAlignment = 4096;  // ONNX Runtime maps data that starts on a page.

onnx::NodeProto ContextNode(const GraphPart& part, const fs::path& bundle,
                            const std::string& target) {
  onnx::NodeProto node;
  node.set_op_type("EPContext");
  node.set_domain(kContextDomain);
  node.set_name("Kiln:" + part.outputs.at(0));
  node.mutable_input()->Add(part.inputs.begin(), part.inputs.end());
  node.mutable_output()->Add(part.outputs.begin(), part.outputs.end());
  const auto set = [&](const std::string& name, auto value) {
    *node.add_attribute() = onnx::MakeAttribute(name, std::move(value));
  };
  set("source", std::string("KilnExecutionProvider"));
  set("ep_sdk_version", std::string("1"));
  set("hardware_architecture", target);
  set("embed_mode", int64_t{0});
  set("ep_cache_context", bundle.filename().string());
  return node;
}

void ReplaceParts(const std::vector<GraphPart>& parts, const std::vector<fs::path>& bundles,
                  const std::string& target, onnx::GraphProto& graph) {
  std::vector<bool> is_taken(graph.node_size());
  auto nodes = std::exchange(*graph.mutable_node(), {});
  for (size_t i = 0; i < parts.size(); ++i) {
    for (const int node : parts[i].nodes) is_taken[node] = true;
    *graph.add_node() = ContextNode(parts[i], bundles.at(i), target);
  }
  for (int i = 0; i < nodes.size(); ++i) {
    if (!is_taken[i]) *graph.add_node() = std::move(nodes[i]);
  }
  SortNodes(graph);
  std::unordered_set<std::string> used;
  for (const onnx::NodeProto& node : graph.node()) AddNamesRead(node, used);
  for (const onnx::ValueInfoProto& output : graph.output()) used.insert(output.name());
  for (onnx::TensorProto& tensor : std::exchange(*graph.mutable_initializer(), {})) {
    if (used.contains(tensor.name())) *graph.add_initializer() = std::move(tensor);
  }
}

// Finds the graph's tensors, and removes the attributes that only Kiln's importer knows.
void PrepareGraph(onnx::GraphProto& graph, std::vector<onnx::TensorProto*>& initializers,
                  std::vector<onnx::TensorProto*>& attributes) {
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) initializers.push_back(&tensor);
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::AttributeProto& attribute : std::exchange(*node.mutable_attribute(), {})) {
      if (attribute.name() != kOpsetAttribute) *node.add_attribute() = std::move(attribute);
    }
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) attributes.push_back(attribute.mutable_t());
      if (attribute.has_g()) PrepareGraph(*attribute.mutable_g(), initializers, attributes);
    }
  }
}

void WriteDataFile(const std::vector<onnx::TensorProto*>& tensors, ModelSource& source,
                   const fs::path& model) {
  Hasher hasher;
  for (const onnx::TensorProto* tensor : tensors) hasher.Add(source.OutsideDataOf(*tensor));
  const fs::path path = CompanionPath(model, hasher.Finish(), ".data");
  AtomicFile file(path);
  size_t offset = 0;
  for (onnx::TensorProto* tensor : tensors) {
    const std::string_view data = source.OutsideDataOf(*tensor);
    const std::string padding(-data.size() % kDataAlignment, '\0');
    file.Append(data);
    file.Append(padding);
    tensor->clear_external_data();
    tensor->set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair("location", path.filename().string()),
                                     {"offset", Cat(offset)},
                                     {"length", Cat(data.size())}}) {
      onnx::StringStringEntryProto& entry = *tensor->add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    offset += data.size() + padding.size();
  }
  source.RequireUnchanged();
  file.Commit();
}

void CopyWeights(onnx::GraphProto& graph, ModelSource& source, const fs::path& model) {
  std::vector<onnx::TensorProto*> initializers;
  std::vector<onnx::TensorProto*> inside;
  PrepareGraph(graph, initializers, inside);
  std::vector<onnx::TensorProto*> large;
  size_t bytes = 0;
  for (onnx::TensorProto* tensor : initializers) {
    const size_t size = source.OutsideDataOf(*tensor).size();
    (size > kSmallTensorBytes ? large : inside).push_back(tensor);
    bytes += size;
  }
  if (bytes > kMaxInsideBytes) {
    WriteDataFile(large, source, model);
  } else {
    inside.insert(inside.end(), large.begin(), large.end());
  }
  for (onnx::TensorProto* tensor : inside) source.PutDataInside(*tensor);
}

// Returns the files that the graph refers to and that have the names of the model's companions.
std::set<fs::path> CompanionsOf(const onnx::GraphProto& graph, const fs::path& model) {
  std::set<fs::path> found;
  const auto note = [&](const fs::path& name) {
    if (!name.has_parent_path() && name.stem().stem() == model.stem() &&
        name.stem().extension().string().size() == 1 + kDigitsInName)
      found.insert(model.parent_path() / name);
  };
  for (const onnx::NodeProto& node : graph.node()) {
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.name() == "ep_cache_context") note(attribute.s());
    }
  }
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    for (const onnx::StringStringEntryProto& entry : tensor.external_data()) {
      if (entry.key() == "location") note(entry.value());
    }
  }
  return found;
}

}  // namespace

fs::path CompanionPath(const fs::path& model, const Digest& digest, std::string_view extension) {
  return fs::path(model).replace_extension(
      Cat(".", digest.Hex().substr(0, kDigitsInName), extension));
}

void WriteContextModel(const Partition& partition, const std::vector<fs::path>& bundles,
                       const std::string& target, const fs::path& path) {
  ModelSource source(partition.path);
  Require(source.stamp() == partition.stamp, "the file changed while it was being read; try again");
  onnx::ModelProto model;
  Require(model.ParseFromString(partition.model), "the file is not an ONNX model");
  if (std::ranges::count(model.opset_import(), kContextDomain, &onnx::OperatorSetIdProto::domain) ==
      0) {
    onnx::OperatorSetIdProto& opset = *model.add_opset_import();
    opset.set_domain(kContextDomain);
    opset.set_version(1);
  }
  ReplaceParts(partition.parts, bundles, target, *model.mutable_graph());
  CopyWeights(*model.mutable_graph(), source, path);
  source.RequireUnchanged();

  std::set<fs::path> stale;
  RefusalOf([&] { stale = CompanionsOf(ModelSource(path).Parse().graph(), path); });
  for (const fs::path& current : CompanionsOf(model.graph(), path)) stale.erase(current);
  std::string bytes;
  Require(model.SerializeToString(&bytes),
          "what stays with ONNX Runtime is past the limit of 2 GB");
  WriteFile(path, bytes);
  for (const fs::path& file : stale) fs::remove(file);
}

}  // namespace kiln::compiler
