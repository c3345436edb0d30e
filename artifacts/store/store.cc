#include "artifacts/store/store.h"

#include <ranges>
#include <utility>

#include "base/message.h"
#include "protocol/schema/store.capnp.h"

namespace kiln::artifacts {
namespace {

constexpr std::string_view kVersionKey = "version";
// The time of last use is only this precise, because recording every use would turn each read into
// a write.
constexpr std::chrono::seconds kUseResolution(60);
constexpr uint64_t kSliceBytes = uint64_t{64} << 20;
constexpr uint64_t kSliceEntries = 4096;

std::string EntryRow(const Digest& key) { return std::string("k").append(key.view()); }
std::string BytesRow(const Digest& digest) { return std::string("b").append(digest.view()); }
// A holder row records that `key` refers to the bytes with this digest. It sorts next to those
// bytes, so that writing both costs one search.
std::string HolderRow(const Digest& digest, const Digest& key) {
  return BytesRow(digest).append(key.view());
}

std::string Encode(const Entry& entry) {
  Draft<schema::StoreEntry> out;
  const auto& [owner, references, suppliers, sharing, cost] = entry.provenance;
  out->setSharing(sharing);
  out->setCost(cost.count());
  out->setDigest(AsData(entry.digest.view()));
  out->setOwner(owner);
  Fill(out->initReferences(references.size()),
       references | std::views::transform(&Digest::view) | std::views::transform(AsData));
  Fill(out->initSuppliers(suppliers.size()), suppliers);
  out->setSize(entry.size);
  out->setUsed(entry.used.count());
  return out.Bytes();
}

std::optional<Entry> Decode(std::string_view bytes) try {
  const Parsed<schema::StoreEntry> in(bytes);
  Entry entry{Digest::FromBytes(AsView(in->getDigest())),
              in->getSize(),
              std::chrono::seconds(in->getUsed()),
              {AsString(in->getOwner()), {}, {}, in->getSharing(), WallTime(in->getCost())}};
  for (const auto key : in->getReferences())
    entry.provenance.references.push_back(Digest::FromBytes(AsView(key)));
  for (const auto name : in->getSuppliers()) entry.provenance.suppliers.push_back(AsString(name));
  return entry;
} catch (const kj::Exception&) {
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

Batch::value_type UsageChange(const std::string& team, const Usage& usage) {
  if (usage.entries == 0) return {"u" + team, std::nullopt};
  Draft<schema::StoreUsage> out;
  out->setEntries(usage.entries);
  out->setBytes(usage.bytes);
  return {"u" + team, out.Bytes()};
}

}  // namespace

Store::Store(const std::filesystem::path& folder, const DatabaseOptions& options,
             std::function<WallTime()> clock)
    : database_(folder, options), clock_(std::move(clock)) {
  const std::optional<std::string> version = database_.Read(kVersionKey);
  if (!version) {
    database_.Write({{std::string(kVersionKey), std::to_string(kStoreVersion)}});
  } else if (*version != std::to_string(kStoreVersion)) {
    throw Transient("the store ", folder.string(), " has format version ", *version,
                    ", and this Kiln reads version ", kStoreVersion);
  }
  LoadUsage();
}

std::chrono::seconds Store::Now() const {
  return std::chrono::floor<std::chrono::seconds>(clock_());
}

void Store::LoadUsage() {
  usage_.clear();
  database_.Scan("u", [&](std::string_view row, std::string_view value) {
    const Parsed<schema::StoreUsage> usage(value);
    usage_[std::string(row.substr(1))] = {usage->getEntries(), usage->getBytes()};
    return true;
  });
  usage_in_doubt_ = false;
}

Usage Store::TotalUsage() const {
  Usage total;
  for (const auto& [team, usage] : usage_)
    total = {total.entries + usage.entries, total.bytes + usage.bytes};
  return total;
}

std::optional<Entry> Store::ReadEntry(const Digest& key) {
  const std::optional<std::string> value = database_.Read(EntryRow(key));
  return value ? Decode(*value) : std::nullopt;
}

std::optional<Entry> Store::Find(const Digest& key) {
  std::optional<Entry> entry = ReadEntry(key);
  if (!entry || usage_in_doubt_ || Now() - entry->used < kUseResolution) return entry;
  entry->used = Now();
  try {
    database_.RequireRoomFor(0);
    database_.Write({{EntryRow(key), Encode(*entry)}});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a store that cannot write still serves.
  }
  return entry;
}

std::optional<std::string> Store::Get(const Digest& key) {
  const std::optional<Entry> entry = Find(key);
  if (!entry) return std::nullopt;
  std::optional<std::string> bytes = database_.Read(BytesRow(entry->digest));
  if (bytes && DigestOf(*bytes) == entry->digest) return bytes;
  Erase(key);
  return std::nullopt;
}

// The bytes are written even if they are already stored, which repairs them if they are damaged.
void Store::Put(const Digest& key, std::string_view bytes, const Provenance& provenance) {
  database_.RequireRoomFor(bytes.size());
  const Entry entry{DigestOf(bytes), bytes.size(), Now(), provenance};
  Batch batch;
  batch.emplace_back(BytesRow(entry.digest), bytes);
  batch.emplace_back(HolderRow(entry.digest, key), "");
  batch.emplace_back(EntryRow(key), Encode(entry));
  Replace(key, entry, std::move(batch));
}

void Store::Erase(const Digest& key) {
  Replace(key, std::nullopt, {{EntryRow(key), std::nullopt}});
}

// Returns whether any key other than `key` refers to the bytes with this digest.
bool Store::IsShared(const Digest& digest, const Digest& key) {
  bool shared = false;
  const auto visit = [&](std::string_view row, std::string_view) {
    shared = row != HolderRow(digest, key);
    return !shared;
  };
  database_.Scan(BytesRow(digest), visit, HolderRow(digest, {}));
  return shared;
}

// Writes `batch`, which replaces or removes the key's entry. The same write updates the teams'
// usage, and removes the old bytes if no other key refers to them.
void Store::Replace(const Digest& key, const std::optional<Entry>& entry, Batch batch) {
  if (usage_in_doubt_) {
    database_.Write({});
    LoadUsage();
  }
  std::map<std::string, Usage> changed;
  const auto count = [&](const Entry& each, int64_t sign) {
    const auto known = usage_.find(each.provenance.owner);
    Usage& usage =
        changed.try_emplace(each.provenance.owner, known == usage_.end() ? Usage() : known->second)
            .first->second;
    usage = {usage.entries + sign, usage.bytes + sign * each.size};
  };
  if (entry) count(*entry, 1);
  if (const std::optional<Entry> old = ReadEntry(key)) {
    count(*old, -1);
    if (!entry || entry->digest != old->digest) {
      batch.emplace_back(HolderRow(old->digest, key), std::nullopt);
      if (!IsShared(old->digest, key)) batch.emplace_back(BytesRow(old->digest), std::nullopt);
    }
  }
  for (const auto& [team, usage] : changed) batch.push_back(UsageChange(team, usage));
  usage_in_doubt_ = true;
  database_.Write(batch);
  usage_in_doubt_ = false;
  for (const auto& [team, usage] : changed) {
    usage_[team] = usage;
    if (usage.entries == 0) usage_.erase(team);
  }
}

void Store::ForEachEntry(const std::function<void(const Digest&, const Entry&)>& visit) {
  ScanEntries({}, [&](const Digest& key, const Entry& entry) {
    visit(key, entry);
    return true;
  });
}

void Store::ScanEntries(const Digest& from,
                        const std::function<bool(const Digest&, const Entry&)>& visit) {
  const auto decode = [&](std::string_view row, std::string_view value) {
    const std::optional<Entry> entry = Decode(value);
    return !entry || visit(Digest::FromBytes(row.substr(1)), *entry);
  };
  database_.Scan("k", decode, EntryRow(from));
}

bool Store::HasIntactBytes(const Entry& entry) {
  const std::optional<std::string> bytes = database_.Read(BytesRow(entry.digest));
  return bytes && bytes->size() == entry.size && DigestOf(*bytes) == entry.digest;
}

// Recounts each team's usage from the entries. Returns whether the stored totals were wrong.
bool Store::RepairUsage() {
  std::map<std::string, Usage> actual;
  ForEachEntry([&](const Digest&, const Entry& entry) {
    ++actual[entry.provenance.owner].entries;
    actual[entry.provenance.owner].bytes += entry.size;
  });
  LoadUsage();
  if (actual == usage_) return false;
  Batch batch;
  for (const auto& [team, usage] : usage_) batch.push_back(UsageChange(team, {}));
  for (const auto& [team, usage] : actual) batch.push_back(UsageChange(team, usage));
  database_.Write(batch);
  usage_ = actual;
  return true;
}

Verified Store::Verify(const std::string& from) {
  Verified verified;
  std::vector<Digest> damaged;
  uint64_t bytes = 0;
  const auto check = [&](std::string_view row, std::string_view value) {
    if (bytes >= kSliceBytes || verified.entries >= kSliceEntries) {
      verified.next = row;
      return false;
    }
    ++verified.entries;
    const Digest key = Digest::FromBytes(row.substr(1));
    const std::optional<Entry> entry = Decode(value);
    bytes += entry ? entry->size : 0;
    if (!entry || !HasIntactBytes(*entry) || !database_.Read(HolderRow(entry->digest, key)))
      damaged.push_back(key);
    return true;
  };
  database_.Scan("k", check, from);
  for (const Digest& key : damaged) {
    Erase(key);
    verified.faults.push_back(Cat("entry ", key.Hex(), " was damaged, and is dropped"));
  }
  if (verified.next.empty() && RepairUsage())
    verified.faults.emplace_back("the teams' totals were wrong, and are counted again");
  return verified;
}

std::optional<std::string> Store::ReadRecord(const std::string& name) {
  return database_.Read("r" + name);
}

void Store::ForEachRecord(const std::string& prefix,
                          const std::function<void(std::string_view, std::string_view)>& visit) {
  database_.Scan("r" + prefix, [&](std::string_view row, std::string_view value) {
    visit(row.substr(1 + prefix.size()), value);
    return true;
  });
}

void Store::WriteRecords(Batch records, Durability durability) {
  for (auto& [name, value] : records) name.insert(0, "r");
  database_.Write(records, durability);
}

}  // namespace kiln::artifacts
