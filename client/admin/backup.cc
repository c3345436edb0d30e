#include "client/admin/backup.h"

#include "artifacts/store/database.h"
#include "base/temporary_folder.h"
#include "coordinator/storage/store_lock.h"

namespace kiln::client {
namespace {

using coordinator::StoreLock;

namespace fs = std::filesystem;

void RemoveSnapshots(const fs::path& store) {
  for (const fs::directory_entry& entry : fs::directory_iterator(store)) {
    if (entry.path().filename().string().starts_with("snapshot-")) fs::remove_all(entry.path());
  }
}

}  // namespace

void BackUpStore(Farm& farm, const fs::path& store, const fs::path& backups) {
  StoreLock lock(backups);
  if (!lock.TryTake()) throw Transient("another process is using ", backups.string());
  StoreLock snapshots(store, "backup.lock");
  if (!snapshots.TryTake()) throw Transient("another backup of ", store.string(), " is under way");
  RemoveSnapshots(store);  // A backup that was killed may have left one.
  const Farm::Answer answer = farm.Ask(AsAdmin([](auto request) { request.setSnapshot(); }));
  artifacts::Database(store / protocol::PlainName(AsString(answer->getSnapshot()), "a snapshot"),
                      {})
      .BackUp(backups);
  RemoveSnapshots(store);
}

void RestoreStore(const fs::path& backups, const fs::path& store) {
  Require(fs::is_directory(backups), backups.string(), " is no folder of backups");
  StoreLock lock(store);
  Require(lock.TryTake() && !fs::exists(store / "db"), store.string(),
          " has a store already; restore into a new folder");
  const TemporaryFolder temporary(store);
  artifacts::Database::Restore(backups, temporary.path() / "db");
  fs::rename(temporary.path() / "db", store / "db");
}

}  // namespace kiln::client
