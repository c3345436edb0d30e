#pragma once

#include <filesystem>

#include "tools/client/farm.h"

namespace kiln {

// Adds the present state of `store`, which `farm` serves, to a folder of backups. The coordinator
// only makes a snapshot of hard links, and goes on with its work.
void BackUpStore(Farm& farm, const std::filesystem::path& store,
                 const std::filesystem::path& backups);

// Makes a store of the latest backup. It refuses a folder that has one already.
void RestoreStore(const std::filesystem::path& backups, const std::filesystem::path& store);

}  // namespace kiln
