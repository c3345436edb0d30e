#pragma once

// Reads LoRA adapters as PEFT saves them.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "protocol/checkpoint/checkpoint.h"

namespace kiln::protocol {

inline constexpr const char* kAdapterSettingsName = "adapter_config.json";

// An adapter's change to one layer. As a matrix of outputs by inputs, the layer's weight gains
// `scale` times the product of `up` and `down`. A convolution's inputs include its window.
struct LoraLayer {
  StoredTensor down;
  StoredTensor up;
  std::optional<StoredTensor> magnitude;  // With DoRA, the length that each row then gets.
  float scale = 1;
  bool is_embedding = false;
  bool has_inputs_first = false;  // Whether PyTorch keeps the weight as inputs by outputs.

  int64_t rank() const { return down.shape[0]; }
  int64_t inputs() const { return down.elements() / rank(); }
  int64_t outputs() const { return up.shape[0]; }
};

class LoraAdapter {
 public:
  // Errors name the file. A setting that changes what an adapter computes, and that this class
  // does not know, is an unsupported error.
  explicit LoraAdapter(const std::filesystem::path& folder);

  // Both are by the names that the model has without the adapter.
  const std::map<std::string, LoraLayer>& layers() const { return layers_; }
  // Returns the tensors that take the place of the model's, such as those of a new head.
  const StoredTensors& tensors() const { return tensors_; }

  std::vector<const MappedFile*> Files() const;

 private:
  std::optional<MappedFile> settings_;
  std::optional<Checkpoint> checkpoint_;
  std::map<std::string, LoraLayer> layers_;
  StoredTensors tensors_;
};

}  // namespace kiln::protocol
