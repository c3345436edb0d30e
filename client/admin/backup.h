#pragma once

// Backs up a store while its coordinator runs, and restores one.

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "artifacts/store/backups.h"
#include "client/rpc/farm.h"

namespace kiln::client {

using artifacts::BackupInfo;

// Adds the present state of `store`, which `farm` serves, to a folder of backups, which then keeps
// the latest `keep` whole ones. The coordinator only makes a snapshot, and goes on with its work.
BackupInfo BackUpStore(Farm& farm, const std::filesystem::path& store,
                       const std::filesystem::path& backups, size_t keep);

// Returns the backups in a folder, oldest first. With `verify`, it reads all their files. Throws an
// invalid-input error if the folder has none.
std::vector<BackupInfo> ListBackups(const std::filesystem::path& backups, bool verify);

struct Restored {
  BackupInfo backup;
  uint64_t damaged_blobs = 0;
};
// Creates a store from the backup with this id, or else from the latest. Throws an invalid-input
// error if there is no such backup, or if `store` holds a store already.
Restored RestoreStore(const std::filesystem::path& backups, std::optional<uint32_t> id,
                      const std::filesystem::path& store);

}  // namespace kiln::client
