#include "client/admin/backup.h"

#include <algorithm>
#include <thread>

#include "artifacts/store/store.h"
#include "coordinator/storage/store_lock.h"

namespace kiln::client {
namespace {

using coordinator::StoreLock;

namespace fs = std::filesystem;

// The coordinator holds the backup lock for a moment now and then.
constexpr int kLockTries = 100;
constexpr std::chrono::milliseconds kLockPause(20);

// Removes a snapshot when the backup ends, in whichever way.
struct SnapshotRemover {
  ~SnapshotRemover() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }
  fs::path folder;
};

}  // namespace

BackupInfo BackUpStore(Farm& farm, const fs::path& store, const fs::path& backups, size_t keep) {
  StoreLock lock(backups);
  Require(!artifacts::HasStore(backups), backups.string(), " is a store, and no folder of backups");
  if (!lock.TryTake()) throw Transient("another process is using ", backups.string());
  StoreLock snapshots(store, artifacts::kBackupLock);
  for (int tries = 1; !snapshots.TryTake(); ++tries, std::this_thread::sleep_for(kLockPause)) {
    if (tries == kLockTries) throw Transient("another backup of ", store.string(), " is under way");
  }
  const Farm::Answer answer = farm.Ask(AsAdmin([](auto request) { request.setBeginBackup(); }));
  const std::string folder = AsString(answer->getBackup().getFolder());
  Require(protocol::IsPlainRelativePath(folder), "the snapshot's name leads out of the store");
  const SnapshotRemover remover{store / folder};
  BackupInfo made = artifacts::Backups(backups, [&] { farm.CheckIn(); })
                        .Add({store, folder, AsString(answer->getBackup().getStore()),
                              answer->getBackup().getWhole()},
                             keep);
  if (made.state == BackupInfo::State::kWhole)
    farm.Ask(AsAdmin([](auto request) { request.setEndBackup(); }));
  return made;
}

std::vector<BackupInfo> ListBackups(const fs::path& backups, bool verify) {
  Require(fs::is_directory(backups), backups.string(), " is no folder of backups");
  std::vector<BackupInfo> all = artifacts::Backups(backups).List(verify);
  Require(!all.empty(), backups.string(), " has no backups");
  return all;
}

Restored RestoreStore(const fs::path& backups, std::optional<uint32_t> id, const fs::path& store) {
  const std::vector<BackupInfo> all = ListBackups(backups, false);
  const auto chosen = std::ranges::find(all, id.value_or(all.back().id), &BackupInfo::id);
  Require(chosen != all.end(), backups.string(), " has no backup ", id.value_or(0),
          "; kiln store backups lists them");
  StoreLock lock(store);
  Require(lock.TryTake() && !artifacts::HasStore(store), store.string(),
          " has a store already; restore into a new folder");
  return {*chosen, artifacts::Backups(backups).Restore(*chosen, store)};
}

}  // namespace kiln::client
