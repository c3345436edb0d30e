#pragma once

// Removing entries from a store.

#include <map>
#include <string>
#include <vector>

#include "artifacts/store/store.h"

namespace kiln::artifacts {

// The supplier names of entries that came from a remote cache and from an import.
inline constexpr const char* kRemoteSupplier = "remote";
inline constexpr const char* kImportSupplier = "import";

// Size limits in bytes, by team. The empty name stands for the whole store.
using SizeLimits = std::map<std::string, uint64_t>;

// Removes the least recently used entries until the limits are met or nothing more can be removed.
// It keeps `roots` and everything that they refer to. Using an entry counts as using what it refers
// to. Returns the number and the size of the removed entries, as the functions below do too.
Usage Collect(Store& store, const SizeLimits& limits, const std::vector<Digest>& roots);

// Removes what the workers with one access key supplied, and all that was made from it.
Usage Purge(Store& store, const std::string& supplier);
// Removes one entry, and all that was made from it.
Usage Purge(Store& store, const Digest& key);

}  // namespace kiln::artifacts
