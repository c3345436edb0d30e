#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "compiler/onnx/import.h"

namespace kiln {

inline constexpr size_t kMaxFleetFileBytes = size_t{16} << 20;

// A model as an INPUT of the command line names it.
struct ListedModel {
  std::string name;
  std::filesystem::path path;
  std::vector<std::string> targets;
  InputShapes shapes;
  InputShapes shared_shapes;
};

// docs/command-line.md has the format. Throws an invalid-input error that gives the file and line.
std::vector<ListedModel> ReadFleetFile(const std::filesystem::path& path);

// The name of a model at `path`, seen from `folder`. It never leads out of a folder.
std::string ModelName(const std::filesystem::path& path, const std::filesystem::path& folder);

}  // namespace kiln
