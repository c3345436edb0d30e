#pragma once

// Reads the backups of version 1, which are in the format of RocksDB's BackupEngine.

#include <filesystem>
#include <vector>

#include "artifacts/store/backups.h"

namespace kiln::artifacts {

// With `verify`, it reads all their files.
std::vector<BackupInfo> ListFirstBackups(const Disk& backups, bool verify);
// Closes the folders of such backups to other users, who could read them.
void MakeFirstBackupsPrivate(const Disk& backups);
// Writes the database of one backup to a folder.
void RestoreFirstBackup(const Disk& backups, uint32_t id, const std::filesystem::path& folder);

}  // namespace kiln::artifacts
