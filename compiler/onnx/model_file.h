#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "compiler/ir/tensor.h"
#include "compiler/onnx/model_source.h"

namespace kiln::compiler {

inline constexpr size_t kMaxStrippedBytes = size_t{128} << 20;

// One weight of a model. The ModelFile that it came from owns the bytes.
struct WeightView {
  ElementType type;
  std::vector<int64_t> shape;
  std::string_view bytes;            // Little-endian and row-major, and not aligned.
  const MappedFile* file = nullptr;  // The file that holds the bytes, if one does.

  Tensor ToTensor() const { return Tensor::FromBytes(type, shape, bytes); }
};

// Some nodes of a model, as a serialised ModelProto whose tensors are as ModelSource::Parse left
// them.
struct ModelPart {
  std::string_view bytes;
};

// A model's file, split into its weights, which stay in the mapped files, and a small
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
  // Strips a part of the model at `path`, in place of the model itself.
  ModelFile(const std::filesystem::path& path, ModelPart part);

  // Returns the model without its weights, as the serialised ModelProto that Import takes.
  const std::string& stripped() const { return stripped_; }

  const std::set<std::string>& input_names() const { return input_names_; }
  // Returns the names of the inputs' open dimensions. An unnamed dimension appears as "".
  const std::set<std::string>& dimension_names() const { return dimension_names_; }

  // Returns the weights by index. The last is the model's metadata. Their bytes are valid while
  // this object lives.
  const std::vector<WeightView>& weights() const { return weights_; }
  Tensor WeightTensor(int64_t index) const { return weights_.at(index).ToTensor(); }

  // Returns the bytes that identify the model. They are ModelSource::Contents or, for a part, its
  // stripped form and its weights.
  std::vector<std::string_view> Sources() const;
  // Returns the mapped file that holds `bytes`, or null.
  const MappedFile* FileOf(std::string_view bytes) const { return source_.FileOf(bytes); }
  // Returns the number of descriptors that this object keeps open.
  size_t OpenFiles() const { return source_.OpenFiles(); }

  // Throws an invalid-input error if one of the model's files may have changed since it was opened.
  // Call it after reading weights or sources, and before acting on them.
  void RequireUnchanged() const { source_.RequireUnchanged(); }
  // Calls `read`. If that throws and a file has changed, this throws that error instead, since it
  // is the likely cause.
  void BlamingChanges(const std::function<void()>& read) const;

 private:
  friend class Stripper;

  ModelSource source_;
  bool is_part_ = false;
  std::vector<WeightView> weights_;
  std::string stripped_;
  std::set<std::string> input_names_;
  std::set<std::string> dimension_names_;
};

}  // namespace kiln::compiler
