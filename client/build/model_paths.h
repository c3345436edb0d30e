#pragma once

// Finds models in the file system, and names them.

#include <filesystem>
#include <string>
#include <vector>

namespace kiln::client {

// A pattern for all the models under a folder.
inline constexpr const char* kAllModels = "**/*";

// Returns the paths under `folder` that match, sorted. The pattern is a shell's, with ** for any
// number of folders; wildcards in `folder` itself are not expanded. As in a shell, ** follows no
// link, and wildcards skip hidden files, such as editors' backups and macOS's resource forks.
std::vector<std::filesystem::path> PathsMatching(const std::filesystem::path& folder,
                                                 const std::filesystem::path& pattern);
// Returns those of them that are .onnx or .onnxtxt files.
std::vector<std::filesystem::path> ModelsMatching(const std::filesystem::path& folder,
                                                  const std::filesystem::path& pattern);

// Returns the innermost folder that holds all the files, as an absolute path.
std::filesystem::path CommonFolder(const std::vector<std::filesystem::path>& files);

bool HasWildcard(const std::string& text);

// Returns the model's path relative to `folder`, without its extension. Any ".." is dropped, so a
// bundle with this name stays inside the output folder.
std::string ModelName(const std::filesystem::path& path, const std::filesystem::path& folder);

}  // namespace kiln::client
