#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "base/mapped_file.h"
#include "compiler/ir/tensor.h"
#include "compiler/onnx/model_source.h"

namespace kiln::compiler {

inline constexpr size_t kMaxStrippedBytes = size_t{128} << 20;

// One weight of a model. The ModelFile that it came from owns the bytes.
struct WeightView {
  // Returns some bytes, for which it may use the given string.
  using Compute = std::function<std::string_view(std::string&)>;

  ElementType type;
  std::vector<int64_t> shape;
  std::string_view bytes;            // Little-endian and row-major, and not aligned.
  const MappedFile* file = nullptr;  // The file that holds the bytes, if one does.
  std::string name;
  Compute compute;  // If this is set, no file holds the weight, and `bytes` is empty.
  bool computes_transpose = false;  // Whether it is a matrix, and `compute` gives its transpose.
  std::shared_ptr<LazyDigest> digest = std::make_shared<LazyDigest>();

  // Returns the weight's bytes, which may be in `room`.
  std::string_view Read(std::string& room) const;
  // Returns a digest that determines those bytes. Copies of this object compute it only once.
  Digest Identity() const;
  // Takes the pages that Read has touched out of the process's memory.
  void Release() const {
    if (file != nullptr) file->Release(bytes);
  }
  Tensor ToTensor() const {
    std::string room;
    return Tensor::FromBytes(type, shape, Read(room));
  }
};

// Some nodes of a model, as a serialised ModelProto whose tensors are as ModelSource::Parse left
// them.
struct ModelPart {
  std::string_view bytes;
};

// Sees a model just before it is stripped, and may change it. It returns a serialised
// schema::AdapterSlots whose inputs it has added as initializers, or nothing.
using ModelEdit = std::function<std::string(onnx::ModelProto&, ModelSource&)>;

// A model's file, split into its weights, which stay in the mapped files, and a small
// "stripped" model that refers to them by index. Every constant is a weight unless its value
// decides a shape, an axis or an exponent, so retraining a model does not change its stripped form.
// Copies share the files.
class ModelFile {
 public:
  // Opens and strips the model. If `outputs` is not empty, those values become the outputs, and
  // only what they need is kept. The initializers in `overridable` become optional inputs, and
  // `states` are the requests that PairStates takes. Errors
  // about the contents do not name the file, so the caller should add its name.
  explicit ModelFile(const std::filesystem::path& path,
                     const std::vector<std::string>& outputs = {},
                     const std::vector<std::string>& overridable = {},
                     const std::vector<std::string>& states = {}, const ModelEdit& edit = {});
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

  // Gives a weight another value.
  void Replace(size_t index, WeightView::Compute compute, bool computes_transpose);
  // Counts a file, such as a checkpoint, among those that the model is read from.
  void AddFile(std::shared_ptr<const MappedFile> file) { other_files_.push_back(std::move(file)); }

  // Returns the SHA-256 of ModelSource::Contents or, for a part, of its stripped form and its
  // weights. The result also covers replaced weights and the slots for adapters. `check_in` is
  // called often, and may throw.
  Digest ComputeDigest(const std::function<void()>& check_in) const;
  // Returns every file that the model is read from, by the path through which it was reached.
  std::map<std::filesystem::path, const MappedFile*> Files() const;

  // Throws an invalid-input error if one of the model's files may have changed since it was opened.
  // Call it after reading weights or sources, and before acting on them.
  void RequireUnchanged() const;
  // Calls `read`. If that throws and a file has changed, this throws that error instead, since it
  // is the likely cause.
  void BlamingChanges(const std::function<void()>& read) const;

 private:
  friend class Stripper;

  Digest DigestOfFiles(const std::function<void()>& check_in) const;

  std::shared_ptr<ModelSource> source_;
  std::shared_ptr<LazyDigest> digest_of_files_ = std::make_shared<LazyDigest>();
  std::vector<std::shared_ptr<const MappedFile>> other_files_;
  bool is_part_ = false;
  std::vector<WeightView> weights_;
  std::string stripped_;
  std::string adapter_slots_;
  std::set<std::string> input_names_;
  std::set<std::string> dimension_names_;
};

}  // namespace kiln::compiler
