#pragma once

// Removing entries from a store.

#include <map>
#include <string>
#include <vector>

#include "artifacts/store.h"

namespace kiln {

// These stand for the supplier of what came from another store.
inline constexpr const char* kRemoteSupplier = "remote";
inline constexpr const char* kImportSupplier = "import";

// The most bytes that may stay, by team. The empty name stands for the whole store.
using SizeLimits = std::map<std::string, uint64_t>;

// Removes the least recently used entries until the limits hold, or nothing more may go. It keeps
// `roots` and all that those refer to. Using an entry counts as using what it
// refers to. Returns what it removed.
Usage Collect(Store& store, const SizeLimits& limits, const std::vector<Digest>& roots);

// Removes what the workers with one access key supplied, and all that was made from it.
Usage Purge(Store& store, const std::string& supplier);
// Removes one entry, and all that was made from it.
Usage Purge(Store& store, const Digest& key);

}  // namespace kiln
