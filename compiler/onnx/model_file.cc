#include "compiler/onnx/model_file.h"

#include <onnx/onnx_pb.h>

#include <algorithm>

#include "base/message.h"
#include "compiler/ir/builder.h"
#include "compiler/onnx/functions.h"
#include "compiler/onnx/graph_edits.h"
#include "compiler/onnx/learned_attributes.h"
#include "compiler/onnx/metadata.h"
#include "compiler/onnx/roles.h"
#include "compiler/onnx/states.h"
#include "compiler/onnx/tensor_proto.h"
#include "protocol/bundle/bundle.capnp.h"
#include "protocol/checkpoint/elements.h"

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

std::vector<std::string> InputsOfSlots(std::string_view bytes) {
  const Parsed<schema::AdapterSlots> slots(bytes);
  std::vector<std::string> names;
  for (const auto slot : slots->getSlots()) names.push_back(AsString(slot.getInput()));
  return names;
}

}  // namespace

std::string_view WeightView::Read(std::string& room) const {
  if (!compute) return bytes;
  if (!computes_transpose) return compute(room);
  std::string other;
  return protocol::Transposed(compute(other), type, shape.at(1), room);
}

Digest WeightView::Identity() const {
  return digest->Get([&] {
    std::string room;
    const Digest own = DigestOfWeight(compute ? compute(room) : bytes);
    Release();
    return computes_transpose ? DigestOf(Cat("transpose ", Join(shape), " ", own.view())) : own;
  });
}

class Stripper {
 public:
  explicit Stripper(ModelFile& file) : file_(file) {}

  std::string Strip(onnx::ModelProto source, const std::vector<std::string>& outputs,
                    const std::vector<std::string>& overridable,
                    const std::vector<std::string>& states, const ModelEdit& edit) {
    InlineFunctions(source);
    SortNodes(*source.mutable_graph());
    if (!outputs.empty()) KeepOnly(outputs, *source.mutable_graph());
    const std::string& slots = file_.adapter_slots_ = edit ? edit(source, *file_.source_) : "";
    MakeOverridable(overridable, *source.mutable_graph());
    if (!slots.empty()) MakeOverridable(InputsOfSlots(slots), *source.mutable_graph());
    TurnAttributesIntoWeights(*source.mutable_graph(),
                              [&](const onnx::TensorProto& tensor) { return ValueOf(tensor); });
    onnx::TensorProto metadata = MetadataOf(source, slots);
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
                             file_.source_->DataOf(tensor, type.bytes().value()));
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
      const std::string_view bytes = file_.source_->DataOf(tensor, type.bytes().value());
      Require(bytes.size() == type.bytes().value(), "a ", type, " takes ", type.bytes(),
              " bytes, and it has ", bytes.size());
      if (keep_data) {
        stripped.set_raw_data(bytes);
      } else {
        onnx::StringStringEntryProto* entry = stripped.add_external_data();
        entry->set_key(kWeightKey);
        entry->set_value(std::to_string(file_.weights_.size()));
        file_.weights_.push_back(
            {*element, shape, bytes, file_.source_->FileOf(bytes), tensor.name()});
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
                     const std::vector<std::string>& states, const ModelEdit& edit)
    : source_(std::make_shared<ModelSource>(path)) {
  BlamingChanges([&] {
    stripped_ = Stripper(*this).Strip(source_->Parse(), outputs, overridable, states, edit);
  });
  RequireUnchanged();
}

ModelFile::ModelFile(const std::filesystem::path& path, ModelPart part)
    : source_(std::make_shared<ModelSource>(path)), is_part_(true) {
  onnx::ModelProto model;
  Require(model.ParseFromString(part.bytes), "the part is not an ONNX model");
  BlamingChanges([&] { stripped_ = Stripper(*this).Strip(std::move(model), {}, {}, {}, {}); });
  RequireUnchanged();
}

void ModelFile::BlamingChanges(const std::function<void()>& read) const try {
  read();
} catch (const std::exception&) {
  RequireUnchanged();
  throw;
}

void ModelFile::Replace(size_t index, WeightView::Compute compute, bool computes_transpose) {
  WeightView& weight = weights_.at(index);
  weight = {weight.type,        weight.shape,      {}, nullptr, weight.name,
            std::move(compute), computes_transpose};
}

Digest ModelFile::DigestOfFiles(const std::function<void()>& check_in) const {
  constexpr size_t kPieceBytes = size_t{4} << 20;
  std::vector<std::string_view> sources = source_->Contents();
  if (is_part_) {
    sources = {stripped_};
    for (const WeightView& weight : weights_) sources.push_back(weight.bytes);
  }
  Hasher hasher;
  for (const std::string_view source : sources) {
    for (size_t done = 0; done < source.size(); done += kPieceBytes) {
      check_in();
      const std::string_view piece = source.substr(done, kPieceBytes);
      hasher.Add(piece);
      if (const MappedFile* mapped = source_->FileOf(piece)) mapped->Release(piece);
    }
  }
  return hasher.Finish();
}

Digest ModelFile::ComputeDigest(const std::function<void()>& check_in) const {
  std::string changes = adapter_slots_;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const WeightView& weight = weights_[i];
    if (!weight.compute) continue;
    check_in();
    changes += Cat(" ", i, " ", weight.Identity().view());
  }
  const Digest files = digest_of_files_->Get([&] { return DigestOfFiles(check_in); });
  return changes.empty() ? files : DigestOf(Cat("kiln variant ", files.view(), changes));
}

std::map<std::filesystem::path, const MappedFile*> ModelFile::Files() const {
  std::map<std::filesystem::path, const MappedFile*> files = source_->files();
  for (const auto& file : other_files_) files[file->path()] = file.get();
  return files;
}

void ModelFile::RequireUnchanged() const {
  source_->RequireUnchanged();
  for (const auto& file : other_files_) {
    if (const std::optional<Error> error = RefusalOf([&] { file->RequireUnchanged(); }))
      throw error->In(file->path().string());
  }
}

}  // namespace kiln::compiler
