#include "client/build/model_paths.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "compiler/onnx/model_file.h"

namespace kiln::client {
namespace {

namespace fs = std::filesystem;

fs::path OrHere(const fs::path& folder) { return folder.empty() ? "." : folder; }

void AddFoldersUnder(const fs::path& folder, std::set<fs::path>& found) {
  if (!found.insert(folder).second) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(OrHere(folder))) {
    const fs::path name = entry.path().filename();
    if (!name.string().starts_with('.') && !entry.is_symlink() && entry.is_directory())
      AddFoldersUnder(folder / name, found);
  }
}

void AddMatches(const fs::path& folder, const fs::path& part, std::set<fs::path>& found) {
  if (part == "**") return AddFoldersUnder(folder, found);
  if (fs::exists(folder / part)) {
    found.insert(folder / part);
    return;
  }
  if (!HasWildcard(part)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(OrHere(folder))) {
    const fs::path name = entry.path().filename();
    if (fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) == 0) found.insert(folder / name);
  }
}

}  // namespace

bool HasWildcard(const std::string& text) { return text.find_first_of("*?[") != std::string::npos; }

std::vector<fs::path> PathsMatching(const fs::path& folder, const fs::path& pattern) try {
  std::set<fs::path> reached = {folder};
  for (const fs::path& part : pattern.filename() == "**" ? pattern / "*" : pattern) {
    for (const fs::path& parent : std::exchange(reached, {})) {
      if (fs::is_directory(OrHere(parent))) AddMatches(parent, part, reached);
    }
  }
  return {reached.begin(), reached.end()};
} catch (const fs::filesystem_error& error) {
  throw InvalidInput("cannot read ", error.path1().string(), ": ", error.code().message());
}

std::vector<fs::path> ModelsMatching(const fs::path& folder, const fs::path& pattern) {
  std::vector<fs::path> paths = PathsMatching(folder, pattern);
  std::erase_if(paths, [](const fs::path& path) {
    std::error_code ignored;
    return (compiler::ExtensionOf(path) != ".onnx" && compiler::ExtensionOf(path) != ".onnxtxt") ||
           fs::is_directory(path, ignored);
  });
  return paths;
}

fs::path CommonFolder(const std::vector<fs::path>& files) {
  fs::path common;
  for (const fs::path& file : files) {
    const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
    if (common.empty()) common = folder;
    while (std::ranges::mismatch(common, folder).in1 != common.end()) common = common.parent_path();
  }
  return common;
}

std::string ModelName(const fs::path& path, const fs::path& folder) {
  fs::path name;
  for (const fs::path& part : fs::absolute(path).lexically_normal().lexically_relative(
           fs::absolute(folder / ".").lexically_normal())) {
    if (part != "..") name /= part;
  }
  return name.replace_extension().string();
}

}  // namespace kiln::client
