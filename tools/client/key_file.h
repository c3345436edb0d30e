#pragma once

#include <filesystem>
#include <string>

#include "protocol/connection.h"

namespace kiln {

// What a peer needs to reach one farm. docs/formats.md has the format.
struct KeyFile {
  std::string farm_key;
  KeyPair own;
};

// Both throw an invalid-input error that names the file.
KeyFile ReadKeyFile(const std::filesystem::path& path);
// `remark` must be one plain line.
void WriteKeyFile(const std::filesystem::path& path, const KeyFile& key, const std::string& remark);

// Only its owner may read it, and it never replaces a file.
void WriteSecret(const std::filesystem::path& path, const std::string& text);

}  // namespace kiln
