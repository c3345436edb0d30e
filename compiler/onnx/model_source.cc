#include "compiler/onnx/model_source.h"

#include <google/protobuf/json/json.h>
#include <onnx/defs/parser.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "compiler/ir/scanner.h"
#include "compiler/onnx/cut_tensors.h"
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

onnx::ModelProto ParseJson(std::string_view bytes) {
  onnx::ModelProto model;
  const absl::Status status = google::protobuf::json::JsonStringToMessage(bytes, &model);
  Require(status.ok(), "cannot parse the JSON: ", status.message());
  return model;
}

bool RefersToFile(const onnx::TensorProto& tensor) {
  return tensor.data_location() == onnx::TensorProto::EXTERNAL ||
         std::ranges::count(tensor.external_data(), kOwnOffsetKey,
                            &onnx::StringStringEntryProto::key) > 0;
}

bool IsInside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

std::string ExtensionOf(const fs::path& path) {
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

ModelSource::ModelSource(const fs::path& path) : path_(path), own_bytes_(Map(path, path)) {}

onnx::ModelProto ModelSource::Parse() {
  Require(!own_bytes_.empty(), "the file is empty");
  Require(!own_bytes_.starts_with("version https://git-lfs"),
          "the file is a Git LFS pointer; run git lfs pull");
  const bool is_text = ExtensionOf(path_) == ".onnxtxt";
  const bool is_json = ExtensionOf(path_) == ".onnxjson";
  const std::string_view plain = contents_[""] =
      is_text || is_json ? decoded_.emplace_back(PlainText(own_bytes_)) : own_bytes_;
  onnx::ModelProto model = (is_text ? ParseText : is_json ? ParseJson : ParseBinary)(plain);
  Require(model.has_graph(), "the file is truncated, or is not an ONNX model: it holds no graph");
  Require(model.opset_import_size() > 0, "the file is truncated, or names no opset");
  return model;
}

std::string_view ModelSource::Map(const fs::path& path, const fs::path& named) {
  return (named_[named] = &files_.try_emplace(path, path).first->second)->bytes();
}

// Maps an external data file, which must lie within the model's folder once symbolic links are
// resolved. Model caches keep each file as a link into one folder of blobs, so the folder that
// the model itself resolves to is allowed too.
std::string_view ModelSource::MapExternal(const std::string& location) try {
  const fs::path folder = fs::absolute(path_).parent_path();
  const fs::path target = fs::weakly_canonical(folder / location);
  Require(IsInside(target, fs::canonical(folder)) ||
              target.parent_path() == fs::canonical(path_).parent_path(),
          "it is outside the model's folder");
  return contents_[location] = Map(target, folder / location);
} catch (const std::runtime_error& error) {
  throw InvalidInput("external data ", Quote(location), ": ", error.what());
}

std::string_view ModelSource::DataOf(const onnx::TensorProto& tensor, size_t expected) {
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
  if (!external && !keys.contains(kOwnOffsetKey)) return decoded_.emplace_back(InlineBytes(tensor));
  const std::string_view bytes = external ? MapExternal(keys["location"]) : own_bytes_;
  const size_t offset = number(external ? "offset" : kOwnOffsetKey, 0);
  const size_t length = number(external ? "length" : kOwnLengthKey, expected);
  Require(offset <= bytes.size() && length <= bytes.size() - offset, "external data ",
          Quote(keys["location"]), " is truncated: it has ", bytes.size(), " bytes, and ", length,
          " are wanted from byte ", offset);
  return bytes.substr(offset, length);
}

std::string_view ModelSource::OutsideDataOf(const onnx::TensorProto& tensor) try {
  if (!RefersToFile(tensor)) return {};
  int64_t count = 1;
  for (const int64_t size : tensor.dims())
    Require(size >= 0 && !__builtin_mul_overflow(count, size, &count), "its shape is not valid");
  const PackedType* packed = PackedTypeOf(tensor.data_type());
  const std::optional<ElementType> element = ElementTypeNumbered(tensor.data_type());
  return DataOf(tensor, packed != nullptr ? PackedBytes(*packed, count)
                                          : count * (element ? BytesOf(*element) : 0));
} catch (const Error& error) {
  throw error.In("tensor " + Quote(tensor.name()));
}

void ModelSource::PutDataInside(onnx::TensorProto& tensor) {
  if (!RefersToFile(tensor)) return;
  tensor.set_raw_data(OutsideDataOf(tensor));
  tensor.clear_external_data();
  tensor.clear_data_location();
}

void ModelSource::RequireUnchanged() const {
  for (const auto& [path, file] : files_) {
    if (const std::optional<Error> error = RefusalOf([&] { file.RequireUnchanged(); }))
      throw path == path_ ? *error : error->In("external data " + Quote(path.filename().string()));
  }
}

const MappedFile* ModelSource::FileOf(std::string_view bytes) const {
  for (const auto& [path, file] : files_) {
    if (file.Holds(bytes)) return &file;
  }
  return nullptr;
}

std::vector<std::string_view> ModelSource::Contents() const {
  std::vector<std::string_view> contents;
  for (const auto& [name, bytes] : contents_) contents.push_back(bytes);
  return contents;
}

}  // namespace kiln::compiler
