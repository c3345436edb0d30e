// The part of a store that deals with a bucket and with a ledger.

#include <kj/common.h>

#include <algorithm>

#include "artifacts/store/store.h"
#include "base/log.h"

namespace kiln::artifacts {

void Store::OpenCache() {
  if (!disk_.Has(kCacheFile)) {
    Require(!HasStore(disk_.folder()), disk_.folder().string(),
            " has a store of its own. With --database the folder is only a cache, so give an empty "
            "one; kiln store move carries this store over");
    create_directories(disk_.folder());
    disk_.Write(kCacheFile, "");
  }
  database_ = nullptr;
  database_ = std::make_unique<Database>(disk_, kDatabaseFolder);
  labelled_ = true;
  LoadUsage();
  blobs_.LoadCounts(database_->Read(kBlobBytesRow).value_or(""));
  blobs_.Recover();
}

// The blobs stay, because most will be wanted again.
void Store::EmptyCache(const std::string& cause) {
  LogWarning("cache emptied", {{"cause", cause}});
  mirror_->StepDown("its cache was emptied, because " + cause);
  database_ = nullptr;
  backlog_ = {};
  disk_.Remove(kDatabaseFolder);
  OpenCache();
}

void Store::Apply(const Batch& rows) {
  Batch records;
  for (const auto& [row, value] : rows) {
    if (row.starts_with(kRecordRows)) {
      records.emplace_back(row, value);
    } else if (row.starts_with(kEntryRows)) {
      const std::optional<Entry> entry = value ? DecodeEntry(*value) : std::nullopt;
      Replace(Digest::FromBytes(row.substr(1)), entry ? &*entry : nullptr, {});
    }
  }
  // The leader that purged could not see the entries that only this cache has.
  if (std::ranges::count(records, Cat(kRecordRows, kPurgeRecord), &Batch::value_type::first) > 0) {
    for (const std::string& row : Mirror::MarkedRows(*database_)) {
      if (Mirror::IsUnwrittenEntry(*database_, row))
        Replace(Digest::FromBytes(row.substr(1)), nullptr, {});
    }
  }
  if (!records.empty()) Write(records);
}

bool Store::Follow() {
  CheckCacheFolder();
  const Mirror::Progress progress = WithDatabase([&](Database& database) {
    return mirror_->Follow(database, [&](const Batch& rows) {
      applying_ = true;
      KJ_DEFER(applying_ = false);
      Apply(rows);
    });
  });
  if (progress == Mirror::Progress::kDiverged) EmptyCache("it does not match the database");
  return progress == Mirror::Progress::kCaughtUp;
}

void Store::Lead(const Lease& lease) {
  while (!Follow()) {
  }
  backlog_ = {};
  faults_.clear();
  LoadFaults();
  // A manifest must not reach the ledger before its kernels, or a purge could miss it.
  for (const std::string& row : WithDatabase(Mirror::MarkedRows)) {
    const Digest key = Digest::FromBytes(row.substr(1));
    const std::optional<Entry> entry = Peek(key);
    if (!entry) continue;
    entry->provenance.references.empty() ? backlog_.unwritten.push_front(key)
                                         : backlog_.unwritten.push_back(key);
  }
  mirror_->Lead(lease);
}

// A database goes on answering from files that have been removed under it.
void Store::CheckCacheFolder() {
  if (!disk_.Has(kCacheFile) || !disk_.Has(Cat(kDatabaseFolder, "/CURRENT")) || !blobs_.HasFolder())
    EmptyCache("its folder has been wiped");
}

void Store::Confirm() {
  if (!mirror_) return;
  CheckCacheFolder();
  mirror_->Confirm();
}

void Store::Commit() {
  if (mirror_) Flush();
}

void Store::Flush() {
  WithDatabase([&](Database& database) {
    mirror_ ? mirror_->Flush(database) : database.Write({}, Durability::kSurvivesTheMachine);
  });
}

bool Store::HasContent(const Entry& entry) {
  return entry.belongs_in_blob() ? blobs_.SizeOf(entry.digest).has_value()
                                 : ContentInDatabase(entry).has_value();
}

void Store::AskFor(const Digest& key) {
  if (backlog_.loading.insert(key).second) backlog_.unloaded.push_back(key);
}

bool Store::Load(std::span<const Digest> keys) {
  if (!mirror_) return true;
  bool loaded = true;
  for (const Digest& key : keys) {
    const std::optional<Entry> entry = Peek(key);
    if (!entry || !entry->object || HasContent(*entry)) continue;
    AskFor(key);
    loaded = false;
  }
  return loaded;
}

void Store::RequireLoaded(std::span<const Digest> keys) {
  if (!Load(keys)) throw MustWait("entries are on their way from the bucket");
}

bool Store::IsWritten(std::span<const Digest> keys) {
  if (!mirror_) return true;
  const auto unwritten = std::ranges::find_if(keys, [&](const Digest& key) {
    const std::optional<Entry> entry = Peek(key);
    return entry && !entry->object;
  });
  if (unwritten != keys.end()) backlog_.unwritten.push_front(*unwritten);
  return unwritten == keys.end();
}

void Store::NoteLoaded(const KeyedEntry& loaded, std::string_view bytes) {
  const std::optional<Entry> entry = Peek(loaded.key);
  if (!entry || entry->digest != loaded.entry.digest) return;
  RequireRoomFor(bytes.size());
  if (!entry->belongs_in_blob())
    return WithDatabase(
        [&](Database&) { Write({{ContentRow(entry->digest), std::string(bytes)}}); });
  blobs_.Put(entry->digest, bytes, Durability::kSurvivesTheProcess);
  blobs_.Unpin(entry->digest);
}

void Store::NoteWritten(const KeyedEntry& written) {
  std::optional<Entry> entry = Peek(written.key);
  if (!entry || entry->object || entry->digest != written.entry.digest) return;
  entry->object = written.entry.object;
  WithDatabase([&](Database&) { WriteEntries({}, {{written.key, &*entry}}); });
}

void Store::DropLost(const ObjectName& name) {
  const std::optional<Entry> entry = Peek(name.key);
  if (!entry || entry->object != name.id) return;
  Erase(name.key);
  NoteFault(Cat("the content ", entry->digest.Hex(),
                " was damaged or missing in the bucket, and is dropped"));
}

}  // namespace kiln::artifacts
