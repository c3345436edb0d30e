#pragma once

// Finding models in the file system, and naming them.

#include <filesystem>
#include <string>
#include <vector>

namespace kiln {

// A pattern for all the models under a folder.
inline constexpr const char* kAllModels = "**/*";

// The .onnx and .onnxtxt files that match, in order. The pattern is a shell's, with ** for any
// number of folders; `folder` is taken as it stands. As in a shell, wildcards skip hidden files,
// which are editors' backups and macOS's resource forks, and ** follows no link.
std::vector<std::filesystem::path> ModelsMatching(const std::filesystem::path& folder,
                                                  const std::filesystem::path& pattern);

bool HasWildcard(const std::string& text);

// The name of a model at `path`, seen from `folder`. It never leads out of a folder.
std::string ModelName(const std::filesystem::path& path, const std::filesystem::path& folder);

}  // namespace kiln
