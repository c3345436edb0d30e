#pragma once

// A sealed file is the SHA-256 of its content, followed by that content.

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>

#include "artifacts/store/disk.h"
#include "base/digest.h"

namespace kiln::artifacts {

// Returns the bytes of the sealed file that has this content.
inline std::string Sealed(const std::string& content) {
  return std::string(DigestOf(content).view()) + content;
}

// Returns the content of a sealed file, or nothing if the file is missing or damaged.
inline std::optional<std::string> ReadSealed(const Disk& disk, const std::filesystem::path& path) {
  const std::string file = disk.Read(path).value_or("");
  std::string content = file.substr(std::min(file.size(), sizeof(Digest)));
  if (!file.starts_with(DigestOf(content).view())) return std::nullopt;
  return content;
}

}  // namespace kiln::artifacts
