#include "artifacts/store/store.h"

#include <algorithm>
#include <utility>

#include "base/message.h"
#include "protocol/schema/keys.h"
#include "protocol/schema/store.capnp.h"

namespace kiln::artifacts {
namespace {

// The time of last use is only this precise, because recording every use would turn each read into
// a write.
constexpr std::chrono::seconds kUseResolution(60);
constexpr size_t kSliceRows = 512;
constexpr size_t kSliceRowBytes = size_t{1} << 20;
constexpr uint64_t kMaxUncheckedBytes = uint64_t{256} << 10;
constexpr uint64_t kBytesAroundAWrite = 1024;

Batch::value_type UsageChange(const std::string& team, const Usage& usage) {
  if (usage.entries == 0) return {"u" + team, std::nullopt};
  Draft<schema::StoreUsage> out;
  out->setEntries(usage.entries);
  out->setBytes(usage.bytes);
  return {"u" + team, out.Bytes()};
}

}  // namespace

Store::Store(const std::filesystem::path& folder, const StoreOptions& options,
             std::function<WallTime()> clock)
    : disk_(folder, options),
      blobs_(disk_),
      records_(disk_),
      clock_(std::move(clock)),
      mirror_(options.ledger != nullptr ? std::make_unique<Mirror>(*options.ledger) : nullptr),
      unchecked_bytes_(kMaxUncheckedBytes) {
  Open();
}

Store::~Store() try {
  blobs_.RemoveDiscarded();
  blobs_.Sync();
  if (database_) Maintain();
} catch (...) {
  return;
}

std::chrono::seconds Store::Now() const {
  return std::chrono::floor<std::chrono::seconds>(clock_());
}

void Store::LoadUsage() {
  std::map<std::string, Usage> loaded;
  database_->Scan("u", [&](std::string_view row, std::string_view value) {
    const Parsed<schema::StoreUsage> usage(value);
    loaded[std::string(row.substr(1))] = {usage->getEntries(), usage->getBytes()};
    return true;
  });
  usage_ = std::move(loaded);
  usage_in_doubt_ = false;
}

Usage Store::TotalUsage() const {
  Usage total;
  for (const auto& [team, usage] : usage_)
    total = {total.entries + usage.entries, total.bytes + usage.bytes};
  return total;
}

void Store::CorrectUsage(const std::map<std::string, Usage>& actual) {
  Batch batch;
  for (const auto& [team, usage] : usage_) batch.push_back(UsageChange(team, {}));
  for (const auto& [team, usage] : actual) batch.push_back(UsageChange(team, usage));
  WithDatabase([&](Database&) {
    Write(batch);
    LoadUsage();
  });
}

uint64_t Store::DiskBytes() {
  return (database_ ? database_->DiskBytes() : 0) + blobs_.DiskBytes();
}

// Free space is not checked for every small write. The margin covers those in between.
void Store::RequireRoomFor(uint64_t bytes) {
  unchecked_bytes_ += bytes + kBytesAroundAWrite;
  if (unchecked_bytes_ < std::min(kMaxUncheckedBytes, disk_.margin() / 8)) return;
  if (disk_.Shortfall(bytes) > 0) throw disk_.FullError();
  unchecked_bytes_ = 0;
}

std::shared_ptr<const Store::Observer> Store::Observe(Observer observer) {
  auto held = std::make_shared<const Observer>(std::move(observer));
  observers_.push_back(held);
  return held;
}

void Store::Notify(const Digest& key, const Entry* before, const Entry* after) {
  std::erase_if(observers_, [&](const std::weak_ptr<const Observer>& each) {
    const std::shared_ptr<const Observer> observer = each.lock();
    if (observer) (*observer)(key, before, after);
    return !observer;
  });
}

void Store::Write(const Batch& batch) {
  Label();
  database_->Write(batch);
}

// Writes `batch` together with the rows of these entries, of which null ones are removed.
void Store::WriteEntries(Batch batch, const std::vector<std::pair<Digest, const Entry*>>& entries) {
  const bool is_shared = mirror_ && !applying_;
  Batch shared;
  std::string held_back;
  for (const auto& [key, entry] : entries) {
    batch.emplace_back(EntryRow(key),
                       entry != nullptr ? std::optional(EncodeEntry(*entry)) : std::nullopt);
    if (!is_shared) continue;
    if (entry == nullptr || entry->object) {
      shared.push_back(batch.back());
      continue;
    }
    // The ledger gets an entry only once the bucket has its content.
    held_back = EntryRow(key);
    entry->provenance.is_upload() ? backlog_.unwritten.push_front(key)
                                  : backlog_.unwritten.push_back(key);
  }
  is_shared ? mirror_->Write(*database_, std::move(batch), shared, held_back) : Write(batch);
}

std::optional<Entry> Store::Peek(const Digest& key) {
  const std::optional<std::string> value =
      WithDatabase([&](Database& database) { return database.Read(EntryRow(key)); });
  return value ? DecodeEntry(*value) : std::nullopt;
}

std::optional<Entry> Store::Find(const Digest& key, bool refresh) {
  std::optional<Entry> entry = Peek(key);
  if (!entry) return entry;
  Notify(key, &*entry, &*entry);
  // A time in the future, from a clock that was wrong, is corrected too.
  if (!refresh || usage_in_doubt_ || (mirror_ && !mirror_->leads()) ||
      std::chrono::abs(Now() - entry->used) < kUseResolution)
    return entry;
  entry->used = Now();
  try {
    RequireRoomFor(0);
    WriteEntries({}, {{key, &*entry}});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a store that cannot write still serves.
  }
  return entry;
}

std::optional<std::string> Store::ContentInDatabase(const Entry& entry) {
  return WithDatabase([&](Database& database) { return database.Read(ContentRow(entry.digest)); });
}

std::optional<std::string> Store::Get(const Digest& key) {
  const std::optional<Entry> entry = Find(key);
  if (!entry) return std::nullopt;
  std::optional<std::string> bytes = ContentInDatabase(*entry);
  if (bytes && DigestOf(*bytes) == entry->digest) return bytes;
  bytes = blobs_.Get(entry->digest);
  if (bytes) return bytes;
  if (mirror_ && entry->object) {
    AskFor(key);
    throw MustWait("an entry is on its way from the bucket");
  }
  DropDamaged(entry->digest);
  return std::nullopt;
}

void Store::DropDamaged(const Digest& digest) {
  if (blobs_.SizeOf(digest)) return;
  std::vector<Digest> holders = HoldersOf(digest, SIZE_MAX);
  std::erase_if(holders, [&](const Digest& key) {
    const std::optional<Entry> entry = Peek(key);
    return entry && entry->object;
  });
  for (const Digest& key : holders) Erase(key);
  if (!holders.empty())
    NoteFault(Cat("the content ", digest.Hex(), " was damaged or missing, and is dropped"));
}

// The bytes are written even if they are already stored, which repairs them if they are damaged.
void Store::Insert(const Digest& key, const Entry& entry, std::string_view bytes) {
  if (!entry.belongs_in_blob()) {
    Batch batch;
    batch.emplace_back(ContentRow(entry.digest), bytes);
    return Replace(key, &entry, std::move(batch));
  }
  Label();
  blobs_.Put(entry.digest, bytes,
             entry.provenance.is_upload() && !mirror_ ? Durability::kSurvivesTheMachine
                                                      : Durability::kSurvivesTheProcess);
  blobs_.Unpin(entry.digest);
  if (entry.has_copy && !mirror_) copies().Write(key, entry);
  Replace(key, &entry, {});
}

void Store::Put(const Digest& key, std::string_view bytes, const Provenance& provenance) {
  RequireRoomFor(bytes.size());
  Entry entry{DigestOf(bytes), bytes.size(), Now(), provenance, provenance.is_upload()};
  if (const std::optional<Entry> old = mirror_ ? Peek(key) : std::nullopt;
      old && old->digest == entry.digest)
    entry.object = old->object;
  WithDatabase([&](Database&) { Insert(key, entry, bytes); });
}

void Store::Adopt(const Digest& key, const Entry& entry, std::string_view bytes) {
  RequireRoomFor(entry.object ? 0 : bytes.size());
  WithDatabase(
      [&](Database&) { entry.object ? Replace(key, &entry, {}) : Insert(key, entry, bytes); });
}

void Store::AddBlob(const Digest& key, const Digest& digest, uint64_t size,
                    const Provenance& provenance) {
  const Entry entry{digest, size, Now(), provenance};
  WithDatabase([&](Database&) { Replace(key, &entry, {}); });
}

void Store::SettleUsage() {
  if (!usage_in_doubt_) return;
  Write({});
  LoadUsage();
}

std::vector<bool> Store::AddChunks(const std::string& team,
                                   const std::vector<protocol::Chunk>& chunks,
                                   const std::vector<ObjectId>& objects) {
  return WithDatabase([&](Database& database) {
    SettleUsage();
    Usage usage = usage_.contains(team) ? usage_.at(team) : Usage();
    std::map<Digest, Entry> added;
    std::vector<bool> is_new;
    Batch batch;
    for (const auto& [digest, size] : chunks) {
      const Digest key = protocol::UploadKey(team, digest);
      Entry entry{digest, size, {}, {team}};
      if (!objects.empty()) {
        entry.object = objects.at(is_new.size());
        entry.only_in_bucket = true;
        // No file shows which object this is, so without a ledger the entry needs a second copy.
        entry.has_copy = !mirror_;
      }
      is_new.push_back(!database.Read(EntryRow(key)) && added.emplace(key, entry).second);
      if (!is_new.back()) {
        Notify(key, &entry, &entry);
        continue;
      }
      batch.emplace_back(HolderRow(digest, key), "");
      if (entry.has_copy) copies().Write(key, entry);
      usage = {usage.entries + 1, usage.bytes + size};
    }
    if (added.empty()) return is_new;
    batch.push_back(UsageChange(team, usage));
    std::vector<std::pair<Digest, const Entry*>> entries;
    entries.reserve(added.size());
    for (const auto& [key, entry] : added) entries.emplace_back(key, &entry);
    usage_in_doubt_ = true;
    WriteEntries(std::move(batch), entries);
    usage_in_doubt_ = false;
    usage_[team] = usage;
    for (const auto& [key, entry] : added) Notify(key, nullptr, &entry);
    return is_new;
  });
}

void Store::Erase(const Digest& key) {
  WithDatabase([&](Database&) { Replace(key, nullptr, {}); });
}

std::vector<Digest> Store::HoldersOf(const Digest& digest, size_t most) {
  return WithDatabase([&](Database& database) {
    std::vector<Digest> keys;
    const std::string content = ContentRow(digest);
    const auto visit = [&](std::string_view row, std::string_view) {
      keys.push_back(Digest::FromBytes(row.substr(content.size())));
      return keys.size() < most;
    };
    database.Scan(content, visit, HolderRow(digest, {}));
    return keys;
  });
}

bool Store::IsHeld(const Digest& digest) { return !HoldersOf(digest, 1).empty(); }

// Replaces or removes the key's entry, and writes `batch` too. The same write updates the teams'
// usage, and removes the old content if no other key refers to it.
void Store::Replace(const Digest& key, const Entry* entry, Batch batch) {
  SettleUsage();
  const std::optional<std::string> row = database_->Read(EntryRow(key));
  const std::optional<Entry> old = row ? DecodeEntry(*row) : std::nullopt;
  std::map<std::string, Usage> changed;
  const auto count = [&](const Entry& each, int64_t sign) {
    const auto known = usage_.find(each.provenance.owner);
    Usage& usage =
        changed.try_emplace(each.provenance.owner, known == usage_.end() ? Usage() : known->second)
            .first->second;
    usage = {usage.entries + sign, usage.bytes + sign * each.size};
  };
  if (entry != nullptr) {
    count(*entry, 1);
    batch.emplace_back(HolderRow(entry->digest, key), "");
  }
  if (old) count(*old, -1);
  bool content_is_unused = false;
  if (old && (entry == nullptr || entry->digest != old->digest)) {
    batch.emplace_back(HolderRow(old->digest, key), std::nullopt);
    content_is_unused = std::ranges::all_of(HoldersOf(old->digest, 2),
                                            [&](const Digest& holder) { return holder == key; });
    if (content_is_unused) batch.emplace_back(ContentRow(old->digest), std::nullopt);
  }
  for (const auto& [team, usage] : changed) batch.push_back(UsageChange(team, usage));
  usage_in_doubt_ = true;
  WriteEntries(std::move(batch), {{key, entry}});
  usage_in_doubt_ = false;
  for (const auto& [team, usage] : changed) {
    usage_[team] = usage;
    if (usage.entries == 0) usage_.erase(team);
  }
  Notify(key, old ? &*old : nullptr, entry);
  if (content_is_unused && old->may_be_blob()) blobs_.Discard(old->digest);
  if (!old) return;
  if (old->has_copy && !mirror_ && (entry == nullptr || !entry->has_copy)) copies().Remove(key);
  // While the new entry has no object, a ledger keeps the old one.
  if (old->object && !applying_ &&
      (entry == nullptr || (entry->object && entry->object != old->object)))
    backlog_.unused.emplace_back(key, old->object);
}

std::vector<KeyedEntry> Store::Slice(const std::optional<Digest>& after) {
  return WithDatabase([&](Database& database) {
    std::vector<KeyedEntry> slice;
    size_t bytes = 0;
    const auto visit = [&](std::string_view row, std::string_view value) {
      if (std::optional<Entry> entry = DecodeEntry(value)) {
        slice.push_back({Digest::FromBytes(row.substr(1)), std::move(*entry)});
        bytes += value.size();
      }
      return slice.size() < kSliceRows && bytes < kSliceRowBytes;
    };
    database.Scan(kEntryRows, visit, after ? EntryRow(*after) + '\0' : "");
    return slice;
  });
}

std::optional<std::string> Store::ReadRecord(const std::string& name) {
  return WithDatabase([&](Database& database) { return database.Read(kRecordRows + name); });
}

void Store::ForEachRecord(const std::string& prefix,
                          const std::function<void(std::string_view, std::string_view)>& visit) {
  const Batch records = WithDatabase([&](Database& database) {
    Batch found;
    database.Scan(kRecordRows + prefix, [&](std::string_view row, std::string_view value) {
      found.emplace_back(row.substr(1 + prefix.size()), value);
      return true;
    });
    return found;
  });
  for (const auto& [name, value] : records) visit(name, *value);
}

void Store::WriteRecords(const Batch& records, Durability durability) {
  WithDatabase([&](Database& database) {
    Label();
    if (!mirror_) return records_.Write(database, records, durability);
    Batch rows;
    for (const auto& [name, value] : records) rows.emplace_back(kRecordRows + name, value);
    mirror_->Write(database, rows, rows);
    if (!std::ranges::all_of(records, IsDispensable, &Batch::value_type::first))
      mirror_->Flush(database);
  });
}

std::string Store::Id() {
  std::optional<std::string> id = ReadRecord(kIdRecord);
  if (!id) WriteRecords({{kIdRecord, id.emplace(RandomName())}});
  return *id;
}

std::vector<std::string> Store::ReadTexts(const std::string& name) {
  std::vector<std::string> texts;
  if (const std::optional<std::string> record = ReadRecord(name)) {
    for (const Parsed<schema::Texts> list(*record); const auto text : list->getTexts())
      texts.push_back(AsString(text));
  }
  return texts;
}

void Store::WriteTexts(const std::string& name, const std::vector<std::string>& texts) {
  Draft<schema::Texts> list;
  Fill(list->initTexts(texts.size()), texts);
  WriteRecords({{name, texts.empty() ? std::nullopt : std::optional(list.Bytes())}},
               Durability::kSurvivesTheProcess);
}

}  // namespace kiln::artifacts
