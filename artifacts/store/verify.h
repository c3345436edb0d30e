#pragma once

#include <cstdint>

#include "artifacts/store/store.h"
#include "artifacts/store/task.h"

namespace kiln::artifacts {

// Reads every file of the store, and checks every entry and the teams' usage. It repairs what it
// can, and the store notes each fault. `entries` gets the number of entries that were checked.
Task Verify(Store& store, uint64_t& entries);

}  // namespace kiln::artifacts
