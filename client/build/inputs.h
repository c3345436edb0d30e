#pragma once

// Turns the inputs of the command line into requests.

#include <filesystem>
#include <string>
#include <vector>

#include "client/build/request.h"

namespace kiln::client {

// What a compile writes for each model: a bundle, or a model for ONNX Runtime that refers to
// bundles.
enum class Format : uint8_t { kBundle, kOnnxRuntime };

// The settings that the command line gives for all its inputs. They take precedence over those of
// fleet files.
struct Overrides {
  std::vector<std::string> targets;
  compiler::InputShapes shapes;
  Choices choices;
  CompileOptions options;        // The defaults, for what neither `choices` nor a fleet file sets.
  std::filesystem::path output;  // One file if it has the format's extension, or else a folder.
  std::filesystem::path dump;    // A folder for the listings, or empty for none.
  Format format = Format::kBundle;
};

// Returns one request for each model, variant and target that the files, folders and fleet files
// name. It opens no model. Throws an invalid-input error if an input is bad, or if two bundles
// would have the same name.
std::vector<Request> ExpandInputs(const std::vector<std::filesystem::path>& inputs,
                                  const Overrides& overrides);

}  // namespace kiln::client
