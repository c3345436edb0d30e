#include "compiler/onnx/model_file.h"

#include <onnx/defs/parser.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <charconv>

#include "compiler/ir/builder.h"
#include "compiler/onnx/cut_tensors.h"
#include "compiler/onnx/functions.h"
#include "compiler/onnx/graph_edits.h"
#include "compiler/onnx/learned_attributes.h"
#include "compiler/onnx/metadata.h"
#include "compiler/onnx/roles.h"
#include "compiler/onnx/states.h"
#include "compiler/onnx/tensor_proto.h"

namespace kiln::compiler {
namespace {

namespace fs = std::filesystem;

// Rejects deeply nested text, because libonnx's parser recurses without a limit of its own.
void CheckNesting(std::string_view text) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '#') {
      i = std::min(text.find('\n', i), text.size());
    } else if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (text[i] == '{' || text[i] == '(') {
      Require(++depth <= kMaxTextNesting, "brackets are nested more than ", kMaxTextNesting,
              " deep");
    } else if (text[i] == '}' || text[i] == ')') {
      depth = std::max(depth - 1, 0);
    }
  }
}

std::string PlainText(std::string_view bytes) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string text(bytes.substr(bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  std::erase(text, '\r');
  return text;
}

onnx::ModelProto ParseText(std::string_view bytes) {
  Require(bytes.find('\0') == std::string_view::npos, "the file is not UTF-8 text");
  CheckNesting(bytes);
  const std::string text(bytes);
  onnx::ModelProto model;
  onnx::OnnxParser parser(text.c_str());
  try {
    const onnx::Common::Status status = parser.Parse(model);
    Require(status.IsOK(), status.ErrorMessage());
  } catch (const std::exception& error) {
    throw InvalidInput("cannot parse the text: ", error.what());
  }
  return model;
}

onnx::ModelProto ParseBinary(std::string_view bytes) {
  onnx::ModelProto model;
  Require(model.ParseFromString(CutTensors(bytes)), "the file is not an ONNX model");
  return model;
}

// Moves the value of a Constant node into `tensor`. Returns false, and leaves the node alone, if it
// is not a Constant or if its attribute is of another kind, such as a string or a sparse tensor.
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

bool IsInside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

class Stripper {
 public:
  Stripper(ModelFile& file, const fs::path& path)
      : file_(file), path_(path), own_bytes_(Map(path)) {}

  std::string Strip(const std::vector<std::string>& outputs,
                    const std::vector<std::string>& overridable,
                    const std::vector<std::string>& states) {
    Require(!own_bytes_.empty(), "the file is empty");
    Require(!own_bytes_.starts_with("version https://git-lfs"),
            "the file is a Git LFS pointer; run git lfs pull");
    const bool is_text = ExtensionOf(path_) == ".onnxtxt";
    const std::string_view plain = file_.sources_[""] =
        is_text ? file_.decoded_.emplace_back(PlainText(own_bytes_)) : own_bytes_;
    onnx::ModelProto source = is_text ? ParseText(plain) : ParseBinary(plain);
    Require(source.has_graph(),
            "the file is truncated, or is not an ONNX model: it holds no graph");
    Require(source.opset_import_size() > 0, "the file is truncated, or names no opset");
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
  std::string_view Map(const fs::path& path) {
    return file_.files_.try_emplace(path, path).first->second.bytes();
  }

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

  // Maps an external data file, which must lie within the model's folder once symbolic links are
  // resolved. Model caches keep each file as a link into one folder of blobs, so the folder that
  // the model itself resolves to is allowed too.
  std::string_view MapExternal(const std::string& location) try {
    const fs::path folder = fs::absolute(path_).parent_path();
    const fs::path target = fs::weakly_canonical(folder / location);
    Require(IsInside(target, fs::canonical(folder)) ||
                target.parent_path() == fs::canonical(path_).parent_path(),
            "it is outside the model's folder");
    return file_.sources_[location] = Map(target);
  } catch (const std::runtime_error& error) {
    throw InvalidInput("external data ", Quote(location), ": ", error.what());
  }

  std::string_view DataOf(const onnx::TensorProto& tensor, size_t expected) {
    std::map<std::string, std::string, std::less<>> keys;
    for (const auto& entry : tensor.external_data()) keys[entry.key()] = entry.value();
    const auto number = [&](std::string_view key, size_t value) {
      const auto found = keys.find(key);
      if (found == keys.end()) return value;
      const std::string_view text = found->second;
      const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
      Require(error == std::errc() && end == text.end(), "its external data has the ", key, " ",
              Quote(found->second));
      return value;
    };
    const bool external = tensor.data_location() == onnx::TensorProto::EXTERNAL;
    if (!external && !keys.contains(kOwnOffsetKey))
      return file_.decoded_.emplace_back(InlineBytes(tensor));
    const std::string_view bytes = external ? MapExternal(keys["location"]) : own_bytes_;
    const size_t offset = number(external ? "offset" : kOwnOffsetKey, 0);
    const size_t length = number(external ? "length" : kOwnLengthKey, expected);
    Require(offset <= bytes.size() && length <= bytes.size() - offset, "external data ",
            Quote(keys["location"]), " is truncated: it has ", bytes.size(), " bytes, and ", length,
            " are wanted from byte ", offset);
    return bytes.substr(offset, length);
  }

  Tensor ValueOf(const onnx::TensorProto& tensor) {
    const TensorType type{ElementTypeOf(tensor.data_type()),
                          {tensor.dims().begin(), tensor.dims().end()}};
    type.Check();
    return Tensor::FromBytes(type.element, ValuesOf(type.shape),
                             DataOf(tensor, type.bytes().value()));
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
      const std::string_view bytes = DataOf(tensor, type.bytes().value());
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
  fs::path path_;
  std::string_view own_bytes_;
};

std::string ExtensionOf(const fs::path& path) {
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

ModelFile::ModelFile(const fs::path& path, const std::vector<std::string>& outputs,
                     const std::vector<std::string>& overridable,
                     const std::vector<std::string>& states)
    : path_(path) {
  BlamingChanges([&] { stripped_ = Stripper(*this, path).Strip(outputs, overridable, states); });
  RequireUnchanged();
}

void ModelFile::RequireUnchanged() const {
  for (const auto& [path, file] : files_) {
    if (const std::optional<Error> error = RefusalOf([&] { file.RequireUnchanged(); }))
      throw path == path_ ? *error : error->In("external data " + Quote(path.filename().string()));
  }
}

void ModelFile::BlamingChanges(const std::function<void()>& read) const try {
  read();
} catch (const std::exception&) {
  RequireUnchanged();
  throw;
}

size_t ModelFile::OpenFiles() const {
  return std::ranges::count_if(files_, [](const auto& entry) { return !entry.second.is_copy(); });
}

const MappedFile* ModelFile::FileOf(std::string_view bytes) const {
  for (const auto& [path, file] : files_) {
    if (file.Holds(bytes)) return &file;
  }
  return nullptr;
}

std::vector<std::string_view> ModelFile::Sources() const {
  std::vector<std::string_view> sources;
  for (const auto& [name, bytes] : sources_) sources.push_back(bytes);
  return sources;
}

}  // namespace kiln::compiler
