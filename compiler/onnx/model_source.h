#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"

namespace onnx {
class ModelProto;
class TensorProto;
}  // namespace onnx

namespace kiln::compiler {

inline constexpr int kMaxTextNesting = 100;

// Returns the path's extension in lower case, including the dot.
std::string ExtensionOf(const std::filesystem::path& path);

// The mapped files of a model: its own, and those of its external data. Errors about the contents
// do not name the model's own file. The bytes that it returns are valid while it lives.
class ModelSource {
 public:
  explicit ModelSource(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  // Returns a number that changes whenever the model's own file does.
  uint64_t stamp() const { return files_.at(path_).first_stamp(); }

  // Parses a `.onnx`, `.onnxtxt` or `.onnxjson` file. The tensors of a binary one are left in the
  // file, as CutTensors describes.
  onnx::ModelProto Parse();

  // Returns a tensor's data in the format of `raw_data`, wherever it is. External data whose length
  // is not stated has `expected` bytes.
  std::string_view DataOf(const onnx::TensorProto& tensor, size_t expected);
  // Returns the data of a tensor that refers to a file for it, and otherwise nothing.
  std::string_view OutsideDataOf(const onnx::TensorProto& tensor);
  // Makes a tensor hold its own data.
  void PutDataInside(onnx::TensorProto& tensor);

  // Returns the contents of the parsed file, followed by those of the external data files that have
  // been used, ordered by name. Text is returned without its byte order mark and carriage returns.
  std::vector<std::string_view> Contents() const;
  // Returns the mapped file that holds `bytes`, or null.
  const MappedFile* FileOf(std::string_view bytes) const;
  // Returns the files that have been used, by the paths that the model has for them.
  const std::map<std::filesystem::path, const MappedFile*>& files() const { return named_; }
  // Throws an invalid-input error if one of the files may have changed since it was opened.
  void RequireUnchanged() const;

 private:
  std::string_view Map(const std::filesystem::path& path, const std::filesystem::path& named);
  std::string_view MapExternal(const std::string& location);

  std::filesystem::path path_;
  std::map<std::filesystem::path, MappedFile> files_;
  std::map<std::filesystem::path, const MappedFile*> named_;
  std::string_view own_bytes_;
  std::map<std::string, std::string_view> contents_;  // By location. The model file's key is "".
  std::deque<std::string> decoded_;                   // What the files do not hold as plain bytes.
};

}  // namespace kiln::compiler
