#include "coordinator/storage/snapshots.h"

#include "coordinator/storage/store_lock.h"

namespace kiln::coordinator {
namespace {

constexpr const char* kSnapshotFolder = "snapshots";
constexpr const char* kLastBackupRecord = "backed-up";

}  // namespace

void MakeSnapshot(artifacts::Store& store, schema::FromCoordinator::Backup::Builder out) {
  Require(store.mirror() == nullptr,
          "this farm is in a database and a bucket; back those up with their own tools");
  if (store.migrating())
    throw Transient("the store's disk had no room to migrate it; make room, and open it again");
  const std::string id = store.Id();
  store.disk().MakePrivateFolder(kSnapshotFolder);
  const std::string folder = Cat(kSnapshotFolder, "/", RandomName());
  store.WithDatabase([&](artifacts::Database& database) { database.Snapshot(folder); });
  out.setFolder(folder);
  out.setStore(id);
}

void RemoveUnusedSnapshots(artifacts::Store& store) {
  if (!store.disk().Has(kSnapshotFolder)) return;
  StoreLock lock(store.disk().folder(), artifacts::kBackupLock);
  if (lock.TryTake()) store.disk().Remove(kSnapshotFolder);
}

void NoteBackup(artifacts::Store& store) {
  store.WriteRecords({{kLastBackupRecord, Cat(store.Now().count())}});
}

WallTime TimeOfLastBackup(artifacts::Store& store) {
  return std::chrono::seconds(std::stoll(store.ReadRecord(kLastBackupRecord).value_or("0")));
}

}  // namespace kiln::coordinator
