#pragma once

#include <filesystem>
#include <string>

#include "protocol/transport/connection.h"

namespace kiln::client {

// The keys that a client or a worker needs to reach one farm. docs/formats.md has the file's
// format.
struct KeyFile {
  std::string farm_key;  // The coordinator's public key.
  protocol::KeyPair own;
};

// Reads a file, or content that is given in place of the path (see protocol/signing/key_source.h).
// Throws an invalid-input error, which quotes no content, if it cannot be read or is malformed.
KeyFile ReadKeyFile(const std::filesystem::path& path);
// Writes the file with WriteSecret. `remark` becomes a comment in it, and must be one plain line.
void WriteKeyFile(const std::filesystem::path& path, const KeyFile& key, const std::string& remark);

// Creates a file that only its owner may read. Throws an invalid-input error that names the file if
// it exists already or cannot be written.
void WriteSecret(const std::filesystem::path& path, const std::string& text);

}  // namespace kiln::client
