#include "coordinator/tuning/tuning_records.h"

#include "base/log.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

using artifacts::Batch;
using artifacts::TuningSet;
using protocol::TuningSetKey;

constexpr std::string_view kRecords = "tuning/";
constexpr size_t kMaxRecords = 50'000;
constexpr size_t kMaxRecordBytes = size_t{64} << 10;

Digest KernelOf(schema::TuningRecord::Reader record) {
  return Digest::FromBytes(AsView(record.getKernel()));
}

Batch::value_type Writing(schema::TuningRecord::Reader record) {
  Require(record.totalSize().wordCount * sizeof(capnp::word) <= kMaxRecordBytes,
          "a tuning record is past the limit of ", kMaxRecordBytes >> 10, " KiB");
  return {Cat(kRecords, KernelOf(record).Hex()), CanonicalBytes(record)};
}

}  // namespace

const std::map<Digest, TuningRecords::Record>& TuningRecords::all() {
  if (all_) return *all_;
  std::map<Digest, Record> loaded;
  store_.ForEachRecord(std::string(kRecords), [&](std::string_view name, std::string_view bytes) {
    try {
      Record record(bytes);
      loaded.emplace(KernelOf(*record), std::move(record));
    } catch (...) {
      LogWarning("tuning record damaged", {{"kernel", std::string(name)}});
    }
  });
  return all_.emplace(std::move(loaded));
}

void TuningRecords::Write(const Batch& batch) {
  if (batch.empty()) return;
  size_t count = all().size();
  const auto kernel = [](const std::string& name) {
    return Digest::FromText(name.substr(kRecords.size())).value();
  };
  for (const auto& [name, bytes] : batch) count += all_->contains(kernel(name)) ? 0 : 1;
  Require(count <= kMaxRecords, "the store is at the limit of ", kMaxRecords, " tuning records");
  store_.WriteRecords(batch, artifacts::Durability::kSurvivesTheProcess);
  latest_ = nullptr;
  for (const auto& [name, bytes] : batch) {
    all_->erase(kernel(name));
    if (bytes) all_->emplace(kernel(name), *bytes);
  }
}

void TuningRecords::Put(schema::TuningRecord::Reader record) { Write({Writing(record)}); }

void TuningRecords::Purge(const std::string& supplier) {
  Batch batch;
  for (const auto& [kernel, record] : all()) {
    if (AsString(record->getSupplier()) == supplier)
      batch.emplace_back(Cat(kRecords, kernel.Hex()), std::nullopt);
  }
  Write(batch);
}

std::string TuningRecords::Export() {
  Draft<schema::TuningSet> set;
  set->setVersion(schema::TuningSet::FORMAT_VERSION);
  auto list = set->initRecords(all().size());
  for (uint32_t i = 0; const auto& [kernel, record] : all()) {
    list.setWithCaveats(i, *record);
    list[i++].disownSupplier();
  }
  return set.Bytes();
}

TuningRecords::Merged TuningRecords::Merge(std::string_view exported, const std::string& supplier) {
  const Parsed<schema::TuningSet> theirs(exported);
  Batch batch;
  size_t covered = 0;  // How many of our records they have in a version that is no older.
  for (const auto record : artifacts::RecordsIn(*theirs)) {
    const auto ours = all().find(KernelOf(record));
    if (ours != all().end()) {
      covered += record.getTime() >= ours->second->getTime() ? 1 : 0;
      if (record.getTime() <= ours->second->getTime()) continue;
    }
    Draft<schema::TuningRecord> copy(record);
    copy->setSupplier(supplier);
    batch.push_back(Writing(*copy));
  }
  const Merged merged{batch.size(), covered < all().size()};
  Write(batch);
  return merged;
}

std::shared_ptr<const NamedSet> TuningRecords::SetFor(const std::string& setting) {
  if (setting == protocol::kNoTuning) return nullptr;
  if (!latest_) {
    TuningSet set;
    for (const auto& [kernel, record] : all()) {
      if (record->getSchedule().size() > 0) set.schedules[kernel] = AsString(record->getSchedule());
    }
    latest_ = std::make_shared<NamedSet>(std::move(set));
  }
  std::shared_ptr<const NamedSet> found = latest_;
  if (const std::optional<Digest> pinned = Digest::FromText(setting);
      pinned && pinned != found->digest) {
    const std::optional<std::string> bytes = store_.Get(TuningSetKey(*pinned));
    if (bytes) found = std::make_shared<NamedSet>(TuningSet::From(*bytes));
    Require(found->digest == pinned, "--tuning: the store has no set of records ", setting,
            "; import it, or give the remote cache that has it");
  }
  return found->set.schedules.empty() ? nullptr : found;
}

Digest TuningRecords::Keep(const TuningSet& set, const std::string& team) {
  const std::string bytes = set.Bytes();
  const Digest digest = DigestOf(bytes);
  const Digest key = TuningSetKey(digest);
  if (!store_.Load({&key, 1}) || !store_.Get(key))
    store_.Put(key, bytes, {.owner = team, .sharing = schema::Sharing::CODE});
  return digest;
}

}  // namespace kiln::coordinator
