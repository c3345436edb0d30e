#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/tensor.h"
#include "protocol/mapped_file.h"

namespace kiln {

inline constexpr size_t kMaxStrippedBytes = size_t{128} << 20;
inline constexpr int kMaxTextNesting = 100;

// In lower case, with its dot.
std::string ExtensionOf(const std::filesystem::path& path);

struct WeightView {
  ElementType type;
  std::vector<int64_t> shape;
  std::string_view bytes;  // Little-endian and row-major, and not aligned.

  Tensor ToTensor() const { return Tensor::FromBytes(type, shape, bytes); }
};

// A `.onnx` or `.onnxtxt` file, split into its weights, which stay in the mapped files, and a small
// model that refers to them by number. Every constant is a weight unless its value decides a shape,
// an axis or an exponent. So retraining a model does not change its stripped form.
class ModelFile {
 public:
  // With `outputs`, it holds only what those values need. Throws an error that does not name the
  // file.
  explicit ModelFile(const std::filesystem::path& path,
                     const std::vector<std::string>& outputs = {});

  // A serialised ModelProto, for Import.
  const std::string& stripped() const { return stripped_; }

  const std::set<std::string>& input_names() const { return input_names_; }
  // Of the inputs' open dimensions.
  const std::set<std::string>& dimension_names() const { return dimension_names_; }

  // Valid while this object lives.
  const std::vector<WeightView>& weights() const { return weights_; }
  Tensor WeightTensor(int64_t index) const { return weights_.at(index).ToTensor(); }

  // The bytes of its file, and then of the external data files that it uses, by their names. Text
  // comes without a byte order mark or carriage returns.
  std::vector<std::string_view> Sources() const;

 private:
  friend class Stripper;

  std::map<std::filesystem::path, MappedFile> files_;
  std::map<std::string, std::string_view> sources_;  // The model's own has no name.
  std::deque<std::string> decoded_;  // Tensors that the file does not hold as plain bytes.
  std::vector<WeightView> weights_;
  std::string stripped_;
  std::set<std::string> input_names_;
  std::set<std::string> dimension_names_;
};

}  // namespace kiln
