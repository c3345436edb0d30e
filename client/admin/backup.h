#pragma once

// Backs up a store while its coordinator runs, and restores one.

#include <filesystem>

#include "client/rpc/farm.h"

namespace kiln::client {

// Adds the present state of `store`, which `farm` serves, to a folder of backups. The coordinator
// only makes a snapshot of hard links, and goes on with its work.
void BackUpStore(Farm& farm, const std::filesystem::path& store,
                 const std::filesystem::path& backups);

// Creates a store from the latest backup. Throws an invalid-input error if `backups` is not a
// folder, or if `store` holds a store already.
void RestoreStore(const std::filesystem::path& backups, const std::filesystem::path& store);

}  // namespace kiln::client
