#include "compiler/variants/adapter_slots.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <set>

#include "base/message.h"
#include "compiler/ir/scanner.h"
#include "compiler/onnx/functions.h"
#include "protocol/bundle/sections.h"

namespace kiln::compiler {
namespace {

using SlotKind = schema::AdapterSlots::Slot::Kind;

constexpr int kFirstOpsetWithPadAxes = 18;

class SlotAdder {
 public:
  explicit SlotAdder(onnx::ModelProto& model)
      : graph_(*model.mutable_graph()),
        pads_by_axis_(DefaultOpset(model) >= kFirstOpsetWithPadAxes) {}

  void AddLayer(const std::string& module, const protocol::LoraLayer& lora, int64_t rank,
                const Site& site) {
    const Layer& layer = *site.layer;
    if (layer.kind == Layer::Kind::kConvolution || lora.magnitude)
      throw Unsupported(Quote(module),
                        ": convolutions and DoRA can be merged, but cannot be kept apart");
    if (!taken_.insert(Cat(layer.output, " ", site.first)).second)
      throw CannotPlace(module, "another layer of an adapter has the same place");
    const std::string down = AddZeros(layer.type, layer.inputs, rank);
    AddSlot(down, SlotKind::DOWN, module).setSize(lora.inputs());
    // Where the module is part of a layer, padding its result reads less than padding its matrix.
    const int64_t after = layer.outputs - lora.outputs() - site.first;
    const bool is_padded = pads_by_axis_ && lora.outputs() < layer.outputs;
    const std::string up = AddZeros(layer.type, rank, is_padded ? lora.outputs() : layer.outputs);
    if (is_padded) {
      AddIntegers(up + ".pads", {site.first, after});
      AddIntegers(up + ".axes", {-1});
    }
    auto slot = AddSlot(up, SlotKind::UP, module);
    slot.setSize(lora.outputs());
    slot.setColumn(is_padded ? 0 : site.first);
    branches_[layer.output].push_back({&layer, module, down, up, is_padded});
  }

  void AddTensor(const std::string& name, const Home& home, const Initializer& initializer) {
    if (initializer.is_nested)
      throw Unsupported(Quote(name), ": a tensor of a nested graph can have no slot");
    if (!taken_.insert(home.initializer).second)
      throw CannotPlace(name, "another tensor of an adapter has the same place");
    const std::string input = NextInput();
    std::ranges::find(*graph_.mutable_initializer(), home.initializer, &onnx::TensorProto::name)
        ->set_name(input);
    if (const auto port =
            std::ranges::find(graph_.input(), home.initializer, &onnx::ValueInfoProto::name);
        port != graph_.input().end())
      graph_.mutable_input()->erase(port);
    AddSlot(input, SlotKind::TENSOR, name).setTransposed(home.is_transposed);
    AddNode(first_nodes_, "Identity", name, {input}, home.initializer);
  }

  std::string Finish(const std::vector<std::string>& unused) {
    AddBranches(graph_, std::move(first_nodes_));
    Draft<schema::AdapterSlots> table;
    auto list = table->initSlots(slots_.size());
    for (uint32_t i = 0; i < list.size(); ++i) list.setWithCaveats(i, *slots_[i]);
    Fill(table->initUnused(unused.size()), unused);
    return table.Bytes();
  }

 private:
  using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
  struct Branch {
    const Layer* layer;
    std::string module;
    std::string down;
    std::string up;
    bool is_padded;
  };

  std::string NextInput() const { return Cat(protocol::kAdapterInputPrefix, slots_.size()); }

  schema::AdapterSlots::Slot::Builder AddSlot(const std::string& input, SlotKind kind,
                                              const std::string& name) {
    auto slot = *slots_.emplace_back();
    slot.setInput(input);
    slot.setKind(kind);
    slot.setName(name);
    return slot;
  }

  std::string AddZeros(ElementType type, int64_t rows, int64_t columns) {
    onnx::TensorProto& tensor = *graph_.add_initializer();
    tensor.set_name(NextInput());
    tensor.set_data_type(static_cast<int>(type));
    tensor.add_dims(rows);
    tensor.add_dims(columns);
    tensor.set_raw_data(std::string(rows * columns * BytesOf(type), '\0'));
    return tensor.name();
  }

  void AddIntegers(const std::string& name, const std::vector<int64_t>& values) {
    onnx::TensorProto& tensor = *graph_.add_initializer();
    tensor.set_name(name);
    tensor.set_data_type(onnx::TensorProto::INT64);
    tensor.add_dims(std::ssize(values));
    tensor.mutable_int64_data()->Add(values.begin(), values.end());
  }

  static std::string AddNode(Nodes& nodes, const char* op, const std::string& name,
                             const std::vector<std::string>& inputs, const std::string& output) {
    onnx::NodeProto& node = *nodes.Add();
    node.set_op_type(op);
    node.set_name("adapter of " + name);
    node.mutable_input()->Add(inputs.begin(), inputs.end());
    node.add_output(output);
    return output;
  }

  // Puts the graph's nodes after `nodes`, each layer followed by its branches.
  void AddBranches(onnx::GraphProto& graph, Nodes nodes) {
    for (onnx::NodeProto& old : *graph.mutable_node()) {
      onnx::NodeProto& node = *nodes.Add() = std::move(old);
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) AddBranches(*attribute.mutable_g(), {});
      }
      if (node.output_size() != 1) continue;
      onnx::NodeProto* last = &node;
      const std::string output = node.output(0);
      for (const auto& [layer, module, down, up, is_padded] : branches_[output]) {
        if (last->name().empty()) last->set_name(output);
        last->set_output(0, up + ".before");
        const std::string low =
            layer->kind == Layer::Kind::kEmbedding
                ? AddNode(nodes, "Gather", module, {down, layer->input}, down + ".out")
                : AddNode(nodes, "MatMul", module, {layer->input, down}, down + ".out");
        std::string change = AddNode(nodes, "MatMul", module, {low, up}, up + ".out");
        if (is_padded)
          change = AddNode(nodes, "Pad", module, {change, up + ".pads", "", up + ".axes"},
                           up + ".padded");
        AddNode(nodes, "Add", module, {up + ".before", change}, output);
        last = &*nodes.rbegin();
      }
    }
    graph.mutable_node()->Swap(&nodes);
  }

  onnx::GraphProto& graph_;
  bool pads_by_axis_;
  std::deque<Draft<schema::AdapterSlots::Slot>> slots_;
  std::set<std::string> taken_;
  std::map<std::string, std::vector<Branch>> branches_;  // By the output of their layer.
  Nodes first_nodes_;
};

}  // namespace

std::string AddAdapterSlots(const std::deque<protocol::LoraAdapter>& adapters, int64_t rank,
                            const std::vector<std::string>& unused, Locator& locator,
                            onnx::ModelProto& model) {
  std::map<std::string, const protocol::LoraLayer*> layers;
  protocol::StoredTensors tensors;
  for (const protocol::LoraAdapter& adapter : adapters) {
    tensors.insert(adapter.tensors().begin(), adapter.tensors().end());
    for (const auto& [module, lora] : adapter.layers()) {
      const protocol::LoraLayer*& widest = layers[module];
      if (widest == nullptr || lora.rank() > widest->rank()) widest = &lora;
    }
  }
  SlotAdder adder(model);
  for (const auto& [module, lora] : layers) {
    if (protocol::MatchesTensor(unused, module)) continue;
    for (const Site& site : locator.SitesOf(module, *lora))
      adder.AddLayer(module, *lora, std::max(rank, lora->rank()), site);
  }
  for (const auto& [name, tensor] : tensors) {
    if (protocol::MatchesTensor(unused, name)) continue;
    const Home home = locator.HomeOf(name, tensor, true);
    adder.AddTensor(name, home, locator.model().initializers.at(home.initializer));
  }
  return adder.Finish(unused);
}

}  // namespace kiln::compiler
