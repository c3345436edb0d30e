#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "compiler/ir/tensor.h"

namespace kiln::compiler {

inline constexpr size_t kMaxStrippedBytes = size_t{128} << 20;
inline constexpr int kMaxTextNesting = 100;

// Returns the path's extension in lower case, including the dot.
std::string ExtensionOf(const std::filesystem::path& path);

// One weight of a model. The ModelFile that it came from owns the bytes.
struct WeightView {
  ElementType type;
  std::vector<int64_t> shape;
  std::string_view bytes;            // Little-endian and row-major, and not aligned.
  const MappedFile* file = nullptr;  // The file that holds the bytes, if one does.

  Tensor ToTensor() const { return Tensor::FromBytes(type, shape, bytes); }
};

// A `.onnx` or `.onnxtxt` file, split into its weights, which stay in the mapped files, and a small
// "stripped" model that refers to them by index. Every constant is a weight unless its value
// decides a shape, an axis or an exponent, so retraining a model does not change its stripped form.
class ModelFile {
 public:
  // Opens and strips the model. If `outputs` is not empty, those values become the outputs, and
  // only what they need is kept. The initializers in `overridable` become optional inputs, and
  // `states` are the requests that PairStates takes. Errors
  // about the contents do not name the file, so the caller should add its name.
  explicit ModelFile(const std::filesystem::path& path,
                     const std::vector<std::string>& outputs = {},
                     const std::vector<std::string>& overridable = {},
                     const std::vector<std::string>& states = {});

  // Returns the model without its weights, as the serialised ModelProto that Import takes.
  const std::string& stripped() const { return stripped_; }

  const std::set<std::string>& input_names() const { return input_names_; }
  // Returns the names of the inputs' open dimensions. An unnamed dimension appears as "".
  const std::set<std::string>& dimension_names() const { return dimension_names_; }

  // Returns the weights by index. The last is the model's metadata. Their bytes are valid while
  // this object lives.
  const std::vector<WeightView>& weights() const { return weights_; }
  Tensor WeightTensor(int64_t index) const { return weights_.at(index).ToTensor(); }

  // Returns the contents of the model file, followed by those of the external data files that it
  // uses, ordered by name. A text model is returned without its byte order mark and carriage
  // returns.
  std::vector<std::string_view> Sources() const;
  // Returns the mapped file that holds `bytes`, or null.
  const MappedFile* FileOf(std::string_view bytes) const;
  // Returns the number of descriptors that this object keeps open.
  size_t OpenFiles() const;

  // Throws an invalid-input error if one of the model's files may have changed since it was opened.
  // Call it after reading weights or sources, and before acting on them.
  void RequireUnchanged() const;
  // Calls `read`. If that throws and a file has changed, this throws that error instead, since it
  // is the likely cause.
  void BlamingChanges(const std::function<void()>& read) const;

 private:
  friend class Stripper;

  std::filesystem::path path_;
  std::map<std::filesystem::path, MappedFile> files_;
  std::map<std::string, std::string_view> sources_;  // By location. The model file's key is "".
  std::deque<std::string> decoded_;  // Tensors that the file does not hold as plain bytes.
  std::vector<WeightView> weights_;
  std::string stripped_;
  std::set<std::string> input_names_;
  std::set<std::string> dimension_names_;
};

}  // namespace kiln::compiler
