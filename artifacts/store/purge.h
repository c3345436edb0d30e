#pragma once

// Removes entries that are not to be trusted.

#include <string>

#include "artifacts/store/store.h"
#include "artifacts/store/task.h"

namespace kiln::artifacts {

// The supplier names of entries that came from a remote cache and from an import.
inline constexpr const char* kRemoteSupplier = "remote";
inline constexpr const char* kImportSupplier = "import";

// Removes what the workers with one access key supplied, and all that was made from it, even while
// the task runs. The number and the size of those entries are added to `removed`.
Task Purge(Store& store, std::string supplier, Usage& removed);
// Removes one entry, and all that was made from it.
Task Purge(Store& store, Digest key, Usage& removed);

}  // namespace kiln::artifacts
