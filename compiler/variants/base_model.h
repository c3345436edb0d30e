#pragma once

// Makes the variants of a model from checkpoints and adapters, without a new export.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "compiler/onnx/model_file.h"

namespace kiln::compiler {

// What all the variants of one model have in common.
struct BaseSettings {
  std::filesystem::path path;
  std::vector<std::string> outputs;  // This and the next two are as for ModelFile.
  std::vector<std::string> overridable;
  std::vector<std::string> states;
  std::filesystem::path base_weights;  // The checkpoint that the model was exported from, or empty.
  std::vector<std::string> unused;     // Patterns for the tensors and layers that it does not use.
  std::vector<std::string> frozen;     // Patterns for its weights that no changed tensor went into.
  // The adapters to make slots for, and the least rank of a slot.
  std::vector<std::filesystem::path> slots_for;
  int64_t slot_rank = 0;

  friend bool operator==(const BaseSettings&, const BaseSettings&) = default;
};

// A model that is read and studied once, however many variants it has. It is not thread-safe.
class BaseModel {
 public:
  // Errors do not name the model's own file.
  explicit BaseModel(const BaseSettings& settings);
  ~BaseModel();

  // Returns the model with the tensors of a checkpoint, and then with an adapter merged into it.
  // Either path may be empty. The result may outlive this object.
  ModelFile Variant(const std::filesystem::path& weights, const std::filesystem::path& adapter);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::compiler
