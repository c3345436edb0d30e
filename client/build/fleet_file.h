#pragma once

// Reads fleet files, which are TOML files that list models and their settings.

#include <filesystem>
#include <string>
#include <vector>

#include "client/build/request.h"

namespace kiln::client {

inline constexpr size_t kMaxFleetFileBytes = size_t{16} << 20;

// A model that an INPUT of the command line names, with the settings that its fleet file gives it,
// if it came from one.
struct ListedModel {
  std::string name;
  std::filesystem::path path;
  std::vector<std::string> targets;
  compiler::InputShapes shapes;
  compiler::InputShapes shared_shapes;  // Given for several models, as in Request.
  Choices choices;
  TestSettings test;
  bool is_named = false;  // Whether the file gives the name, which its variants then take.
};

// Returns the file's models, with folders and patterns expanded. docs/command-line.md has the
// format. Throws an invalid-input error that gives the file and the line.
std::vector<ListedModel> ReadFleetFile(const std::filesystem::path& path);

}  // namespace kiln::client
