#pragma once

// Removing entries from a store.

#include <map>
#include <string>
#include <vector>

#include "artifacts/store.h"

namespace kiln {

// A record whose name starts with this holds the key of an entry that is never collected.
inline constexpr const char* kTagRecords = "tag/";

// The most bytes that may stay, by team. The empty name stands for the whole store.
using SizeLimits = std::map<std::string, uint64_t>;

// Removes the least recently used entries until the limits hold, or nothing more may go. It keeps
// `roots`, what tags name, and all that those refer to. Using an entry counts as using what it
// refers to. Returns what it removed.
Usage Collect(Store& store, const SizeLimits& limits, std::vector<Digest> roots);

// Removes what the workers with one access key supplied, and all that was made from it.
Usage Purge(Store& store, const std::string& supplier);

}  // namespace kiln
