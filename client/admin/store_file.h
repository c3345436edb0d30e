#pragma once

// Exports a store's shareable entries as one file, and imports such a file. docs/formats.md has the
// format.

#include <filesystem>
#include <optional>

#include "client/rpc/farm.h"
#include "protocol/signing/signing.h"

namespace kiln::client {

// Writes the file, and returns the number of entries in it. Each is signed if there is a `signer`.
// With `references`, the cached reference outputs of checks are included.
uint64_t ExportStore(Farm& farm, const std::filesystem::path& path,
                     const std::optional<protocol::SigningKey>& signer, bool references);

struct Imported {
  uint64_t entries = 0;  // The number of entries in the file.
  uint64_t added = 0;    // How many of them were new to the store.
};

// Adds the file's entries to the store. It throws, and adds nothing, if the file is damaged or if
// there are trusted keys and an entry is not signed by one of them.
Imported ImportStore(Farm& farm, const std::filesystem::path& path,
                     const protocol::TrustedKeys& trusted);

}  // namespace kiln::client
