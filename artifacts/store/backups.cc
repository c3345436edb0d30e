#include "artifacts/store/backups.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <unordered_set>

#include "artifacts/store/first_backups.h"
#include "artifacts/store/sealed_file.h"
#include "artifacts/store/store.h"
#include "base/message.h"
#include "protocol/schema/store.capnp.h"

namespace kiln::artifacts {
namespace {

namespace fs = std::filesystem;
using Manifest = schema::BackupManifest;

constexpr const char* kManifestFolder = "manifests";
constexpr const char* kRestoredDatabaseFolder = "db.restoring";
constexpr size_t kBlobsPerSync = 1024;

fs::path PathOfManifest(uint32_t id) { return fs::path(kManifestFolder) / std::to_string(id); }

// Returns nothing if the manifest is damaged.
std::optional<Parsed<Manifest>> ReadManifest(const Disk& disk, uint32_t id) {
  const std::optional<std::string> bytes = ReadSealed(disk, PathOfManifest(id));
  if (!bytes) return std::nullopt;
  Parsed<Manifest> manifest(*bytes);
  Require(manifest->getVersion() == Manifest::FORMAT_VERSION, "backup ", id, " in ",
          disk.folder().string(), " has format version ", manifest->getVersion(),
          ", and this Kiln reads versions up to ", Manifest::FORMAT_VERSION);
  return manifest;
}

std::vector<Digest> BlobsOf(Manifest::Reader manifest) {
  std::vector<Digest> digests;
  for (std::string_view rest = AsView(manifest.getBlobs()); !rest.empty();
       rest.remove_prefix(sizeof(Digest)))
    digests.push_back(Digest::FromBytes(rest.substr(0, sizeof(Digest))));
  return digests;
}

std::vector<Digest> AllContentsOf(Manifest::Reader manifest) {
  std::vector<Digest> digests = BlobsOf(manifest);
  for (const auto file : manifest.getFiles())
    digests.push_back(Digest::FromBytes(AsView(file.getDigest())));
  return digests;
}

// Checks a copy of a database, and returns the size of each blob that its entries have.
std::map<Digest, uint64_t> BlobsOfDatabase(const Disk& disk, const fs::path& path) try {
  for (const std::string& name : disk.List(path)) {
    const std::string damage =
        name.ends_with(".sst") ? Database::DamageOfTable(disk.folder() / path / name) : "";
    if (!damage.empty()) throw Damaged(damage);
  }
  Database database(disk, path, Database::Mode::kReadOnly);
  std::map<Digest, uint64_t> blobs;
  database.Scan(kEntryRows, [&](std::string_view, std::string_view value) {
    const std::optional<Entry> entry = DecodeEntry(value);
    if (entry && !entry->object && entry->may_be_blob() &&
        !database.Read(ContentRow(entry->digest)))
      blobs[entry->digest] = entry->size;
    return true;
  });
  return blobs;
} catch (const Damaged& damage) {
  throw Transient("the store ", disk.folder().string(), " is damaged, so no backup is made (",
                  damage.what(), "); run kiln store verify");
}

// Copies contents into a blob store, and checks that the disk gives them back.
class BlobWriter {
 public:
  explicit BlobWriter(const Disk& disk) : disk_(disk), blobs_(disk) { blobs_.Recover(); }

  // Returns whether an intact copy is there already.
  bool Has(const Digest& digest) {
    disk_.Uncache(BlobStore::PathOf(digest));
    return blobs_.Get(digest).has_value();
  }

  void Add(const Digest& digest, std::string_view bytes) {
    blobs_.Put(digest, bytes, Durability::kSurvivesTheMachine);
    blobs_.Unpin(digest);
    written_.push_back(digest);
    if (written_.size() == kBlobsPerSync) Flush();
  }

  void Flush() {
    blobs_.Sync();
    for (const Digest& digest : std::exchange(written_, {})) {
      if (!Has(digest))
        throw Transient("the disk of ", disk_.folder().string(),
                        " does not give back what is written");
    }
  }

 private:
  const Disk& disk_;
  BlobStore blobs_;
  std::vector<Digest> written_;
};

}  // namespace

Backups::Backups(const fs::path& folder, std::function<void()> check_in)
    : disk_(folder, {}, "backup"), check_in_(std::move(check_in)) {}

std::vector<BackupInfo> Backups::List(bool verify) const {
  std::vector<BackupInfo> all = ListFirstBackups(disk_, verify);
  std::map<Digest, bool> intact;
  const auto is_intact = [&](const Digest& digest) {
    check_in_();
    if (!intact.contains(digest)) intact[digest] = BlobStore::ReadFrom(disk_, digest).has_value();
    return intact[digest];
  };
  for (const std::string& name : disk_.List(kManifestFolder)) {
    BackupInfo info{.version = Manifest::FORMAT_VERSION, .state = BackupInfo::State::kDamaged};
    if (std::from_chars(name.data(), name.data() + name.size(), info.id).ptr !=
        name.data() + name.size())
      continue;
    if (const std::optional<Parsed<Manifest>> read = ReadManifest(disk_, info.id)) {
      const Manifest::Reader manifest = **read;
      info.store = AsString(manifest.getStore());
      info.time = WallTime(manifest.getTime());
      info.bytes = manifest.getBytes();
      if (!verify || std::ranges::all_of(AllContentsOf(manifest), is_intact))
        info.state = manifest.getWhole() ? BackupInfo::State::kWhole : BackupInfo::State::kPartial;
    }
    all.push_back(info);
  }
  std::ranges::sort(all, {}, &BackupInfo::id);
  return all;
}

BackupInfo Backups::Add(const Snapshot& snapshot, size_t keep) {
  const std::vector<BackupInfo> earlier = List();
  for (const BackupInfo& each : earlier) {
    Require(each.version == 1 ? snapshot.id.starts_with(kMigratedStorePrefix)
                              : each.store.empty() || each.store == snapshot.id,
            disk_.folder().string(), " has backups of another store than ", snapshot.store.string(),
            ". If that store was lost, restore it with kiln store restore; otherwise give another "
            "folder");
  }
  MakeFirstBackupsPrivate(disk_);
  BackupInfo info{earlier.empty() ? 1 : earlier.back().id + 1, Manifest::FORMAT_VERSION,
                  snapshot.id, WallClock()};
  const Disk source(snapshot.store, {});
  const std::map<Digest, uint64_t> blobs = BlobsOfDatabase(source, snapshot.database);
  BlobWriter writer(disk_);
  Draft<Manifest> manifest;
  const std::vector<std::string> names = source.List(snapshot.database);
  auto files = manifest->initFiles(names.size());
  for (uint32_t i = 0; i < files.size(); ++i) {
    check_in_();
    const std::optional<std::string> bytes = source.Read(snapshot.database / names[i]);
    if (!bytes) throw Transient("cannot read ", names[i], " of ", snapshot.store.string());
    const Digest digest = DigestOf(*bytes);
    if (!writer.Has(digest)) writer.Add(digest, *bytes);
    files[i].setName(names[i]);
    files[i].setDigest(AsData(digest.view()));
    info.bytes += bytes->size();
  }
  bool whole = snapshot.whole;
  std::string digests;
  for (const auto& [digest, size] : blobs) {
    check_in_();
    if (!writer.Has(digest)) {
      const std::optional<std::string> bytes = BlobStore::ReadFrom(source, digest);
      whole &= bytes.has_value();
      if (!bytes) continue;
      writer.Add(digest, *bytes);
    }
    digests += digest.view();
    info.bytes += size;
  }
  writer.Flush();
  manifest->setVersion(Manifest::FORMAT_VERSION);
  manifest->setStore(info.store);
  manifest->setTime(info.time.count());
  manifest->setBlobs(AsData(digests));
  manifest->setBytes(info.bytes);
  manifest->setWhole(whole);
  disk_.MakePrivateFolder(kManifestFolder);
  disk_.Replace(PathOfManifest(info.id), Sealed(manifest.Bytes()));
  if (whole) RemoveAllBut(keep);
  info.state = whole ? BackupInfo::State::kWhole : BackupInfo::State::kPartial;
  return info;
}

void Backups::RemoveAllBut(size_t keep) {
  std::vector<BackupInfo> all = List();
  std::ranges::reverse(all);
  std::unordered_set<Digest, DigestHash> needed;
  for (size_t kept = 0; const BackupInfo& each : all) {
    if (each.version == 1) continue;
    if (kept == keep || each.state == BackupInfo::State::kDamaged) {
      disk_.Remove(PathOfManifest(each.id));
      continue;
    }
    kept += each.state == BackupInfo::State::kWhole ? 1 : 0;
    for (const Digest& digest : AllContentsOf(*ReadManifest(disk_, each.id).value()))
      needed.insert(digest);
  }
  disk_.Sync({kManifestFolder});
  BlobStore blobs(disk_);
  for (const size_t shard : blobs.ShardsInUse()) {
    for (const Digest& digest : blobs.List(shard)) {
      if (!needed.contains(digest)) blobs.Discard(digest);
    }
  }
  blobs.RemoveDiscarded();
}

// The database gets its name last, so that a restore which is cut short leaves no store.
uint64_t Backups::Restore(const BackupInfo& backup, const fs::path& store) const {
  const Disk target(store, {});
  target.Remove(kRestoredDatabaseFolder);
  target.MakePrivateFolder(kRestoredDatabaseFolder);
  uint64_t damaged = 0;
  if (backup.version == 1) {
    RestoreFirstBackup(disk_, backup.id, store / kRestoredDatabaseFolder);
  } else {
    const auto require = [&](bool intact) {
      Require(intact, "backup ", backup.id, " in ", disk_.folder().string(),
              " is damaged; kiln store backups --verify shows the others, and --id chooses one");
    };
    const std::optional<Parsed<Manifest>> manifest = ReadManifest(disk_, backup.id);
    require(manifest.has_value());
    for (const auto file : (*manifest)->getFiles()) {
      const std::optional<std::string> bytes =
          BlobStore::ReadFrom(disk_, Digest::FromBytes(AsView(file.getDigest())));
      require(bytes.has_value());
      const fs::path path = fs::path(kRestoredDatabaseFolder) /
                            protocol::PlainName(AsString(file.getName()), "a file");
      target.Write(path, *bytes);
      target.Sync({path});
    }
    BlobWriter writer(target);
    for (const Digest& digest : BlobsOf(**manifest)) {
      check_in_();
      const std::optional<std::string> bytes = BlobStore::ReadFrom(disk_, digest);
      bytes ? writer.Add(digest, *bytes) : static_cast<void>(++damaged);
    }
    writer.Flush();
    // The new store starts a journal of its own, as a store that is migrated does.
    Database(target, kRestoredDatabaseFolder)
        .Write({{kPositionRow, std::nullopt}}, Durability::kSurvivesTheMachine);
  }
  target.Rename(kRestoredDatabaseFolder, kDatabaseFolder);
  target.Sync({""});
  return damaged;
}

}  // namespace kiln::artifacts
