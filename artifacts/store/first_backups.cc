#include "artifacts/store/first_backups.h"

#include <rocksdb/env.h>
#include <rocksdb/utilities/backup_engine.h>

#include <memory>

namespace kiln::artifacts {
namespace {

std::unique_ptr<rocksdb::BackupEngineReadOnly> OpenEngine(const Disk& backups) {
  rocksdb::BackupEngineReadOnly* engine = nullptr;
  backups.Check(rocksdb::BackupEngineReadOnly::Open(rocksdb::BackupEngineOptions(backups.folder()),
                                                    rocksdb::Env::Default(), &engine));
  return std::unique_ptr<rocksdb::BackupEngineReadOnly>(engine);
}

}  // namespace

std::vector<BackupInfo> ListFirstBackups(const Disk& backups, bool verify) {
  if (!backups.Has("meta")) return {};
  const auto engine = OpenEngine(backups);
  std::vector<rocksdb::BackupInfo> readable;
  engine->GetBackupInfo(&readable);
  std::vector<rocksdb::BackupID> unreadable;
  engine->GetCorruptedBackups(&unreadable);
  std::vector<BackupInfo> all;
  for (const rocksdb::BackupInfo& each : readable) {
    const bool intact = !verify || engine->VerifyBackup(each.backup_id, true).ok();
    all.push_back({each.backup_id, 1, "", std::chrono::seconds(each.timestamp), each.size,
                   intact ? BackupInfo::State::kWhole : BackupInfo::State::kDamaged});
  }
  for (const rocksdb::BackupID id : unreadable)
    all.push_back({.id = id, .version = 1, .state = BackupInfo::State::kDamaged});
  return all;
}

void MakeFirstBackupsPrivate(const Disk& backups) {
  for (const char* folder : {"private", "shared_checksum"}) {
    if (backups.Has(folder)) backups.MakePrivateFolder(folder);
  }
}

void RestoreFirstBackup(const Disk& backups, uint32_t id, const std::filesystem::path& folder) {
  backups.Check(OpenEngine(backups)->RestoreDBFromBackup(id, folder, folder));
}

}  // namespace kiln::artifacts
