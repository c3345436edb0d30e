#include "compiler/onnx/model_file.h"

#include <onnx/onnx_pb.h>

#include <algorithm>

#include "compiler/ir/builder.h"
#include "compiler/onnx/functions.h"
#include "compiler/onnx/graph_edits.h"
#include "compiler/onnx/learned_attributes.h"
#include "compiler/onnx/metadata.h"
#include "compiler/onnx/roles.h"
#include "compiler/onnx/states.h"
#include "compiler/onnx/tensor_proto.h"

namespace kiln::compiler {
namespace {

// Moves what affects the result out of `source`. Constant nodes become initializers.
onnx::GraphProto Essentials(onnx::GraphProto& source) {
  if (source.sparse_initializer_size() > 0)
    throw Unsupported("sparse initializers are not supported");
  onnx::GraphProto graph;
  graph.mutable_initializer()->Swap(source.mutable_initializer());
  const auto copy_ports = [](const auto& from, auto& to) {
    for (const onnx::ValueInfoProto& port : from) {
      to.Add()->set_name(port.name());
      *to.rbegin()->mutable_type() = port.type();
    }
  };
  copy_ports(source.input(), *graph.mutable_input());
  copy_ports(source.output(), *graph.mutable_output());
  for (onnx::NodeProto& node : *source.mutable_node()) {
    if (onnx::TensorProto tensor; ConstantToTensor(node, tensor)) {
      *graph.add_initializer() = std::move(tensor);
      continue;
    }
    node.clear_doc_string();
    node.clear_metadata_props();
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) *attribute.mutable_g() = Essentials(*attribute.mutable_g());
    }
    *graph.add_node() = std::move(node);
  }
  return graph;
}

}  // namespace

class Stripper {
 public:
  explicit Stripper(ModelFile& file) : file_(file) {}

  std::string Strip(onnx::ModelProto source, const std::vector<std::string>& outputs,
                    const std::vector<std::string>& overridable,
                    const std::vector<std::string>& states) {
    InlineFunctions(source);
    SortNodes(*source.mutable_graph());
    if (!outputs.empty()) KeepOnly(outputs, *source.mutable_graph());
    MakeOverridable(overridable, *source.mutable_graph());
    TurnAttributesIntoWeights(*source.mutable_graph(),
                              [&](const onnx::TensorProto& tensor) { return ValueOf(tensor); });
    onnx::TensorProto metadata = MetadataOf(source);
    // Only what affects the result is kept, so that doc strings and producer versions do not change
    // the cache key.
    onnx::ModelProto model;
    model.mutable_opset_import()->Swap(source.mutable_opset_import());
    onnx::GraphProto& graph = *model.mutable_graph() = Essentials(*source.mutable_graph());
    PairStates(states, model);
    for (const onnx::ValueInfoProto& input : graph.input()) {
      file_.input_names_.insert(input.name());
      for (const auto& dimension : input.type().tensor_type().shape().dim())
        file_.dimension_names_.insert(dimension.dim_param());
    }
    std::unordered_set<std::string> needed = ValuesNeededAtCompileTime(graph);
    for (const onnx::TensorProto* tensor : ZeroPointsOfWeights(graph)) {
      if (IsAllZeros(*tensor)) needed.insert(tensor->name());
    }
    StripTensors(graph, needed);
    StripTensor(*graph.add_initializer() = std::move(metadata), false);
    Require(model.ByteSizeLong() <= kMaxStrippedBytes,
            "without its weights the model is past the limit of ", kMaxStrippedBytes >> 20, " MiB");
    return model.SerializeAsString();
  }

 private:
  void StripTensors(onnx::GraphProto& graph, const std::unordered_set<std::string>& needed) {
    for (onnx::TensorProto& tensor : *graph.mutable_initializer())
      StripTensor(tensor, needed.contains(tensor.name()));
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) StripTensor(*attribute.mutable_t(), true);
        if (attribute.has_g()) StripTensors(*attribute.mutable_g(), needed);
      }
    }
  }

  Tensor ValueOf(const onnx::TensorProto& tensor) {
    const TensorType type{ElementTypeOf(tensor.data_type()),
                          {tensor.dims().begin(), tensor.dims().end()}};
    type.Check();
    return Tensor::FromBytes(type.element, ValuesOf(type.shape),
                             file_.source_.DataOf(tensor, type.bytes().value()));
  }

  // A tensor that cannot be read is reported, by its name, when it is stripped.
  bool IsAllZeros(const onnx::TensorProto& tensor) {
    bool all_zeros = false;
    RefusalOf(
        [&] { all_zeros = ValueOf(tensor).Bytes().find_first_not_of('\0') == std::string::npos; });
    return all_zeros;
  }

  // Stores the tensor's data inline if `keep_data`, and otherwise replaces it by a weight index. A
  // tensor of an unsupported type loses its data; the importer rejects it if it is used.
  void StripTensor(onnx::TensorProto& tensor, bool keep_data) try {
    onnx::TensorProto stripped;
    stripped.set_name(tensor.name());
    stripped.set_data_type(tensor.data_type());
    *stripped.mutable_dims() = tensor.dims();
    const PackedType* packed = PackedTypeOf(tensor.data_type());
    if (const std::optional<ElementType> element =
            packed != nullptr ? ElementType::kUint8 : ElementTypeNumbered(tensor.data_type())) {
      std::vector<int64_t> shape(tensor.dims().begin(), tensor.dims().end());
      TensorType{*element, ToExprs(shape)}.Check();
      if (packed != nullptr) shape = {PackedBytes(*packed, CountElements(shape))};
      const TensorType type{*element, ToExprs(shape)};
      const std::string_view bytes = file_.source_.DataOf(tensor, type.bytes().value());
      Require(bytes.size() == type.bytes().value(), "a ", type, " takes ", type.bytes(),
              " bytes, and it has ", bytes.size());
      if (keep_data) {
        stripped.set_raw_data(bytes);
      } else {
        onnx::StringStringEntryProto* entry = stripped.add_external_data();
        entry->set_key(kWeightKey);
        entry->set_value(std::to_string(file_.weights_.size()));
        file_.weights_.push_back({*element, shape, bytes, file_.FileOf(bytes)});
      }
    }
    tensor = std::move(stripped);
  } catch (const Error& error) {
    throw error.In("tensor " + Quote(tensor.name()));
  }

  ModelFile& file_;
};

ModelFile::ModelFile(const std::filesystem::path& path, const std::vector<std::string>& outputs,
                     const std::vector<std::string>& overridable,
                     const std::vector<std::string>& states)
    : source_(path) {
  BlamingChanges(
      [&] { stripped_ = Stripper(*this).Strip(source_.Parse(), outputs, overridable, states); });
  RequireUnchanged();
}

ModelFile::ModelFile(const std::filesystem::path& path, ModelPart part)
    : source_(path), is_part_(true) {
  onnx::ModelProto model;
  Require(model.ParseFromString(part.bytes), "the part is not an ONNX model");
  BlamingChanges([&] { stripped_ = Stripper(*this).Strip(std::move(model), {}, {}, {}); });
  RequireUnchanged();
}

void ModelFile::BlamingChanges(const std::function<void()>& read) const try {
  read();
} catch (const std::exception&) {
  RequireUnchanged();
  throw;
}

std::vector<std::string_view> ModelFile::Sources() const {
  if (!is_part_) return source_.Contents();
  std::vector<std::string_view> sources = {stripped_};
  for (const WeightView& weight : weights_) sources.push_back(weight.bytes);
  return sources;
}

}  // namespace kiln::compiler
