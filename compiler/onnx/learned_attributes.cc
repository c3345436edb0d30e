#include "compiler/onnx/learned_attributes.h"

#include <algorithm>
#include <array>
#include <utility>

#include "compiler/onnx/forest.h"
#include "compiler/onnx/graph_edits.h"
#include "compiler/operators/onnx_node.h"

namespace kiln::compiler {
namespace {

constexpr auto kLearnedNames = std::to_array<std::string_view>({"base_values",
                                                                "base_values_as_tensor",
                                                                "cats_int64s",
                                                                "classlabels_int64s",
                                                                "classlabels_ints",
                                                                "coefficients",
                                                                "imputed_value_floats",
                                                                "imputed_value_int64s",
                                                                "intercepts",
                                                                "keys_floats",
                                                                "keys_int64s",
                                                                "keys_tensor",
                                                                "offset",
                                                                "prob_a",
                                                                "prob_b",
                                                                "rho",
                                                                "scale",
                                                                "support_vectors",
                                                                "values_floats",
                                                                "values_int64s",
                                                                "values_tensor"});

// Returns a list or a tensor as a vector.
Tensor VectorOf(const onnx::AttributeProto& attribute, const TensorReader& read) {
  Tensor vector = attribute.has_t() ? read(attribute.t())
                                    : Tensor{attribute.floats_size() > 0 ? ElementType::kFloat32
                                                                         : ElementType::kInt64};
  for (const float number : attribute.floats()) vector.data.push_back({.real = number});
  for (const int64_t number : attribute.ints()) vector.data.push_back({.integer = number});
  vector.shape = {std::ssize(vector.data)};
  return vector;
}

class AttributeMover {
 public:
  explicit AttributeMover(const TensorReader& read) : read_(read) {}

  void Run(onnx::GraphProto& graph) {
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) Run(*attribute.mutable_g());
      }
      if (node.domain() != "ai.onnx.ml" || node.op_type() == "ZipMap") continue;
      try {
        Move(node, graph);
      } catch (const Error& error) {
        throw error.In("node " + OriginOf(node));
      }
    }
  }

 private:
  static void SetInteger(onnx::NodeProto& node, const std::string& name, int64_t value) {
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(onnx::AttributeProto::INT);
    attribute.set_i(value);
  }

  void Move(onnx::NodeProto& node, onnx::GraphProto& graph) {
    const auto add_weight = [&](const std::string& name, const Tensor& value) {
      onnx::TensorProto& tensor = *graph.add_initializer();
      tensor.set_name(Cat(name, "#", count_++));
      tensor.set_data_type(static_cast<int>(value.type));
      tensor.mutable_dims()->Add(value.shape.begin(), value.shape.end());
      tensor.set_raw_data(value.Bytes());
      SetInteger(node, Cat(kLearnedPrefix, name), node.input_size());
      node.add_input(tensor.name());
    };
    const bool has_trees = node.op_type().starts_with("TreeEnsemble");
    ForestAttributes trees;
    for (onnx::AttributeProto& attribute : std::exchange(*node.mutable_attribute(), {})) {
      if (has_trees && DescribesTrees(attribute.name())) {
        trees.numbers[attribute.name()] = VectorOf(attribute, read_);
        if (attribute.name() == "nodes_modes")
          trees.modes.assign(attribute.strings().begin(), attribute.strings().end());
      } else if (std::ranges::count(kLearnedNames, attribute.name()) == 0) {
        *node.add_attribute() = std::move(attribute);
      } else if (const Tensor value = VectorOf(attribute, read_); !value.data.empty()) {
        add_weight(attribute.name(), value);
      }
    }
    if (!has_trees) return;
    const FlatForest forest = FlattenForest(trees);
    for (const auto& [name, tensor] : forest.tensors) add_weight(name, tensor);
    for (const auto& [name, value] : forest.facts) SetInteger(node, name, value);
  }

  const TensorReader& read_;
  int64_t count_ = 0;
};

}  // namespace

void TurnAttributesIntoWeights(onnx::GraphProto& graph, const TensorReader& read) {
  AttributeMover(read).Run(graph);
}

}  // namespace kiln::compiler
