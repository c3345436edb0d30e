#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/client/request.h"

namespace kiln {

inline constexpr size_t kMaxFleetFileBytes = size_t{16} << 20;

// A model as an INPUT of the command line names it.
struct ListedModel {
  std::string name;
  std::filesystem::path path;
  std::vector<std::string> targets;
  InputShapes shapes;
  InputShapes shared_shapes;
  Choices choices;
  TestSettings test;
};

// docs/command-line.md has the format. Throws an invalid-input error that gives the file and line.
std::vector<ListedModel> ReadFleetFile(const std::filesystem::path& path);

}  // namespace kiln
