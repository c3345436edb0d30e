// Opens a store, and repairs it.

#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "artifacts/store/store.h"
#include "base/log.h"
#include "protocol/schema/keys.h"

namespace kiln::artifacts {
namespace {

// The name of an empty file gives the version, because no flipped bit can make that a later one.
constexpr std::string_view kVersionFilePrefix = "version-";
constexpr const char* kNewDatabaseFolder = "db.new";
constexpr const char* kDamagedDatabaseFolder = "db.damaged";

constexpr const char* kVersionRow = "version";
// This row is there from when a database has lost something until its records have been restored.
constexpr const char* kRepairingRow = "repairing";
constexpr const char* kFaultsRecord = "faults";
constexpr size_t kMaxFaults = 100;

std::string VersionFile() { return Cat(kVersionFilePrefix, kStoreVersion); }

Error OtherVersion(const Disk& disk, std::string_view version) {
  return Transient("the store ", disk.folder().string(), " has format version ", version,
                   ", and this Kiln reads versions up to ", kStoreVersion);
}

// Returns a key a little after `key`. Repeated calls take ever longer steps, and at last return
// nothing. The first byte stays the same.
std::optional<std::string> KeyPast(std::string key) {
  while (key.size() > 1 && key.back() == '\xFF') key.pop_back();
  if (key.size() == 1) return std::nullopt;
  ++key.back();
  return key;
}

// Visits the rows that start with one character, and passes over those that cannot be read.
void ScanAroundDamage(Database& database, char kind,
                      const std::function<void(std::string_view, std::string_view)>& visit) {
  constexpr size_t kFinestStep = 16;
  for (std::optional<std::string> from = std::string(1, kind); from;) {
    std::optional<std::string> last;
    try {
      const auto each = [&](std::string_view row, std::string_view value) {
        visit(last.emplace(row), value);
        return true;
      };
      return database.Scan({&kind, 1}, each, *from);
    } catch (const Damaged&) {
      if (last) from = last->substr(0, kFinestStep);
      from = KeyPast(from->size() == 1 ? *from + std::string(2, '\0') : *from);
    }
  }
}

std::optional<std::string> ReadIfIntact(Database& database, std::string_view row) try {
  return database.Read(row);
} catch (const Damaged&) {
  return std::nullopt;
}

}  // namespace

bool HasStore(const std::filesystem::path& folder) {
  return exists(folder / kDatabaseFolder) || exists(folder / VersionFile());
}

void Store::Open() {
  if (mirror_) {
    try {
      return OpenCache();
    } catch (const Damaged& damage) {
      return EmptyCache(Cat("it was damaged (", damage.what(), ")"));
    }
  }
  opening_ = true;
  try {
    try {
      OpenDatabase();
      Load();
    } catch (const Damaged& damage) {
      NoteFault(Cat("the database was damaged, and is rebuilt (", damage.what(), ")"));
      ReplaceDatabase(true);
      Load();
    }
  } catch (...) {
    database_ = nullptr;
    opening_ = false;
    throw;
  }
  opening_ = false;
}

void Store::OpenDatabase() {
  database_ = nullptr;
  if (disk_.Has(kCacheFile)) {
    throw Transient(disk_.folder().string(),
                    " is only the cache of a coordinator with --database, and that is not running; "
                    "start it, or use --farm");
  }
  for (const std::string& name : disk_.List("")) {
    if (name.starts_with(kVersionFilePrefix) && name != VersionFile())
      throw OtherVersion(disk_, name.substr(kVersionFilePrefix.size()));
  }
  if (disk_.Has(kNewDatabaseFolder)) {
    // A repair was cut short. The old database is moved away only once the new one is complete.
    disk_.Has(kDatabaseFolder) ? disk_.Remove(kNewDatabaseFolder)
                               : disk_.Rename(kNewDatabaseFolder, kDatabaseFolder);
  }
  if (!HasStore(disk_.folder())) {
    if (!disk_.Has(kJournalFolder)) records_.Create();
    disk_.Write(VersionFile(), "");
  }
  migrating_ = !disk_.Has(VersionFile());
  try {
    database_ = std::make_unique<Database>(disk_, kDatabaseFolder);
  } catch (const Damaged& damage) {
    Database(disk_, kDatabaseFolder, Database::Mode::kCutLog).Write({{kRepairingRow, ""}});
    NoteFault(Cat("the database's log was damaged (", damage.what(), ")"));
    database_ = std::make_unique<Database>(disk_, kDatabaseFolder);
  }
}

// Gives the database this version's number before its first write, so that no earlier Kiln opens it
// afterwards.
void Store::Label() {
  if (labelled_) return;
  database_->Write({{kVersionRow, std::to_string(kStoreVersion)}},
                   migrating_ ? Durability::kSurvivesTheMachine : Durability::kSurvivesTheProcess);
  labelled_ = true;
}

void Store::LoadFaults() {
  std::vector<std::string> faults = ReadTexts(kFaultsRecord);
  for (std::string& fault : faults_) {
    if (std::ranges::count(faults, fault) == 0) faults.push_back(std::move(fault));
  }
  faults_ = std::move(faults);
}

void Store::Load() {
  const std::string version = database_->Read(kVersionRow).value_or("1");
  labelled_ = version == std::to_string(kStoreVersion);
  if (!labelled_ && version != "1") throw OtherVersion(disk_, version);
  LoadUsage();
  blobs_.LoadCounts(database_->Read(kBlobBytesRow).value_or(""));
  saved_blob_bytes_ = blobs_.DiskBytes();
  const std::vector<Digest> torn = blobs_.Recover();
  Reconcile(database_->Read(kRepairingRow).has_value());
  LoadFaults();
  try {
    Label();
    for (const Digest& digest : torn) DropDamaged(digest);
    if (migrating_) {
      Migrate();
      disk_.Write(VersionFile(), "");
      migrating_ = false;
    }
    Maintain();
  } catch (const Damaged&) {
    throw;
  } catch (const Error& error) {
    // A store that cannot write still serves, and the rest is done when it is next opened.
    LogWarning(migrating_ ? "migration stopped" : "store failed", {{"error", error.what()}});
  }
}

// Makes the database and the journal agree. With `damaged`, the database may lack any row.
void Store::Reconcile(bool damaged) {
  const Records::Comparison comparison = records_.Compare(*database_);
  if (comparison.journal_damaged)
    NoteFault("the journal of the records was damaged or missing, and is written again");
  if (comparison.database_lost_synced && !damaged)
    NoteFault("the database had lost its latest changes, which are restored from the journal");
  if (!damaged && !comparison.database_behind) return;
  Write({{kRepairingRow, ""}});
  if (!migrating_ && records_.IsOutdated(*database_, kPurgeRecord)) {
    NoteFault("the database had lost a purge, so all kernels are dropped");
    ReplaceDatabase(false);
  }
  RestoreUploads();
  if (std::optional<std::string> loss = records_.Restore(*database_)) NoteFault(std::move(*loss));
  Write({{kRepairingRow, std::nullopt}});
}

// Enters the uploads that have copies again, and the chunks that they refer to. A chunk's key is
// made from its team and its digest, so it can be matched with the name of its blob.
void Store::RestoreUploads() {
  std::unordered_set<Digest, DigestHash> missing;
  std::set<std::string> teams;
  for (const Digest& key : copies().Keys()) {
    const std::optional<Entry> entry = copies().Read(key);
    if (!entry || (!entry->object && !blobs_.SizeOf(entry->digest))) continue;
    if (!Peek(key)) Replace(key, &*entry, {});
    for (const Digest& chunk : entry->provenance.references) {
      if (Peek(chunk)) continue;
      missing.insert(chunk);
      teams.insert(entry->provenance.owner);
    }
  }
  for (const size_t shard : blobs_.ShardsInUse()) {
    for (const Digest& digest : blobs_.List(shard)) {
      for (const std::string& team : teams) {
        if (missing.contains(protocol::UploadKey(team, digest)))
          AddChunks(team, {{digest, blobs_.SizeOf(digest).value_or(0)}});
      }
    }
  }
}

void Store::CopyWhatIsReadable(Database& old) {
  ScanAroundDamage(old, kRecordRows[0], [&](std::string_view row, std::string_view value) {
    Write({{std::string(row), std::string(value)}});
  });
  Write({{kPositionRow, ReadIfIntact(old, kPositionRow)}});
  ScanAroundDamage(old, 'k', [&](std::string_view row, std::string_view value) {
    const std::optional<Entry> entry = DecodeEntry(value);
    if (!entry) return;
    const Digest key = Digest::FromBytes(row.substr(1));
    const std::optional<std::string> bytes = ReadIfIntact(old, ContentRow(entry->digest));
    if (bytes && DigestOf(*bytes) == entry->digest) return Insert(key, *entry, *bytes);
    if (entry->object || (entry->may_be_blob() && blobs_.SizeOf(entry->digest)))
      Replace(key, &*entry, {});
  });
}

// Until a store has been migrated, its database has data that is nowhere else. It is then never
// removed, and a repair fails if it cannot be read or there is no room for a copy.
void Store::ReplaceDatabase(bool salvage) {
  database_ = nullptr;
  disk_.Remove(kNewDatabaseFolder);
  std::optional<Database> old;
  try {
    if (salvage) old.emplace(disk_, kDatabaseFolder, Database::Mode::kSalvage);
    if (old && disk_.Shortfall(old->DiskBytes()) > 0) throw disk_.FullError();
  } catch (const Error& error) {
    if (migrating_) {
      throw Transient("the store ", disk_.folder().string(),
                      " is damaged and cannot be repaired, so it is left as it is: ", error.what());
    }
    old.reset();
  }
  if (!old) disk_.Remove(kDatabaseFolder);
  database_ = std::make_unique<Database>(disk_, kNewDatabaseFolder);
  labelled_ = usage_in_doubt_ = false;
  usage_.clear();
  ++repairs_;
  Write({{kRepairingRow, ""}});
  if (old) CopyWhatIsReadable(*old);
  blobs_.Sync();
  database_->Write({}, Durability::kSurvivesTheMachine);
  database_ = nullptr;
  if (old) {
    old.reset();
    disk_.Remove(kDamagedDatabaseFolder);
    disk_.Rename(kDatabaseFolder, kDamagedDatabaseFolder);
  }
  disk_.Rename(kNewDatabaseFolder, kDatabaseFolder);
  if (!migrating_) disk_.Remove(kDamagedDatabaseFolder);
  database_ = std::make_unique<Database>(disk_, kDatabaseFolder);
}

void Store::Rebuild(const std::string& damage) {
  if (mirror_) {
    EmptyCache(damage.empty() ? "its disk is full" : Cat("it was damaged (", damage, ")"));
    throw MustWait("the cache is being filled again");
  }
  if (!damage.empty()) NoteFault(Cat("the database was damaged, and is rebuilt (", damage, ")"));
  opening_ = true;
  try {
    ReplaceDatabase(!damage.empty());
  } catch (...) {
    database_ = nullptr;
    opening_ = false;
    throw;
  }
  Open();
}

void Store::DropCache() {
  if (migrating_) throw disk_.FullError();
  Rebuild("");
}

void Store::CheckRecords() {
  if (!mirror_ && WithDatabase([&](Database& database) {
        const Records::Comparison comparison = records_.Compare(database);
        if (comparison.journal_damaged)
          NoteFault("the journal of the records was damaged or missing, and is written again");
        return comparison.database_behind;
      }))
    Open();
  Maintain();
}

void Store::NoteFault(std::string fault) {
  ++repairs_;
  LogWarning("store damaged", {{"fault", fault}});
  if (faults_.size() > kMaxFaults) return;
  faults_.push_back(faults_.size() < kMaxFaults ? std::move(fault)
                                                : "there were more faults, which the log has");
  faults_unsaved_ = true;
}

std::vector<std::string> Store::TakeFaults() {
  faults_unsaved_ |= !faults_.empty();
  return std::exchange(faults_, {});
}

void Store::Maintain() {
  disk_.RestoreReserve();
  // Otherwise the next few small entries would be written unchecked, into the reserve.
  if (disk_.Shortfall(0) > 0) unchecked_bytes_ = disk_.margin();
  WithDatabase([&](Database& database) {
    database.AdaptToFreeSpace();
    Label();
    if (!mirror_) records_.Maintain(database);
    if (const uint64_t bytes = blobs_.DiskBytes(); bytes != saved_blob_bytes_) {
      Write({{kBlobBytesRow, blobs_.SavedCounts()}});
      saved_blob_bytes_ = bytes;
    }
  });
  if (!faults_unsaved_ || (mirror_ && !mirror_->leads())) return;
  WriteTexts(kFaultsRecord, std::vector(faults_));
  faults_unsaved_ = false;
}

}  // namespace kiln::artifacts
