#pragma once

// A store's shareable entries as one file. docs/formats.md has the format.

#include <filesystem>
#include <optional>

#include "protocol/signing.h"
#include "tools/client/farm.h"

namespace kiln {

// Returns the number of entries. `references` adds the cached outputs of checks.
uint64_t ExportStore(Farm& farm, const std::filesystem::path& path,
                     const std::optional<SigningKey>& signer, bool references);

struct Imported {
  uint64_t entries = 0;
  uint64_t added = 0;
};

// Takes nothing unless the file is whole and, if there are trusted keys, they signed all of it.
Imported ImportStore(Farm& farm, const std::filesystem::path& path, const TrustedKeys& trusted);

}  // namespace kiln
