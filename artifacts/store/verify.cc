#include "artifacts/store/verify.h"

#include <functional>

#include "artifacts/store/collect.h"

namespace kiln::artifacts {
namespace {

constexpr uint64_t kHashedPerSlice = uint64_t{2} << 20;
constexpr uint64_t kHashedPerWork = uint64_t{64} << 20;

Task VerifyTables(Store& store) {
  for (const std::string& name : store.WithDatabase(std::mem_fn(&Database::LiveFiles))) {
    if (!name.ends_with(".sst")) continue;
    std::string damage;
    co_yield Task::Work(
        [&] { damage = Database::DamageOfTable(store.disk().folder() / kDatabaseFolder / name); });
    if (!damage.empty()) co_return store.Rebuild(damage);
  }
}

// Checks what the database has of one entry. Returns whether its content is a blob.
bool VerifyRows(Store& store, const Digest& key, const Entry& entry) {
  if (entry.has_copy && store.mirror() == nullptr && !store.copies().Read(key)) {
    store.copies().Write(key, entry);
    store.NoteFault(Cat("the copy of entry ", key.Hex(), " was damaged, and is written again"));
  }
  if (entry.only_in_bucket) return false;
  const std::optional<std::string> bytes = store.ContentInDatabase(entry);
  return !bytes || DigestOf(*bytes) != entry.digest;
}

Task VerifySlice(Store& store, const std::vector<KeyedEntry>& slice) {
  std::vector<Digest> blobs;
  uint64_t hashed = 0;
  for (size_t i = 0; i < slice.size(); ++i) {
    // The entry may have gone during a pause.
    const std::optional<Entry> entry = store.Peek(slice[i].key);
    if (entry && VerifyRows(store, slice[i].key, *entry)) blobs.push_back(entry->digest);
    hashed += entry ? entry->size : 0;
    if (hashed < (blobs.empty() ? kHashedPerSlice : kHashedPerWork) && i + 1 < slice.size())
      continue;
    hashed = 0;
    co_yield blobs.empty() ? Task::Pause() : Task::Work([&] {
      std::erase_if(blobs, [&](const Digest& each) { return store.blobs().Get(each).has_value(); });
    });
    for (const Digest& digest : std::exchange(blobs, {})) store.DropDamaged(digest);
  }
}

void Count(std::map<std::string, Usage>& totals, const Entry* entry, int64_t sign) {
  if (entry == nullptr) return;
  Usage& usage = totals[entry->provenance.owner];
  usage = {usage.entries + sign, usage.bytes + sign * entry->size};
}

// The totals of the entries up to `last` are kept up to date while the others are counted.
Task VerifyEntries(Store& store, uint64_t& entries) {
  std::map<std::string, Usage> totals;
  std::optional<Digest> last;
  const auto observer = store.Observe([&](const Digest& key, auto* before, const Entry* after) {
    if (!last || key > *last) return;
    Count(totals, before, -1);
    Count(totals, after, 1);
  });
  const uint64_t repairs = store.repairs();
  for (auto slice = store.Slice({}); !slice.empty(); slice = store.Slice(last)) {
    last = slice.back().key;
    entries += slice.size();
    for (const auto& [key, entry] : slice) Count(totals, &entry, 1);
    co_yield VerifySlice(store, slice);
  }
  std::erase_if(totals, [](const auto& team) { return team.second.entries == 0; });
  // A repair may have made a new database under the count.
  if (totals == store.usage() || store.repairs() != repairs) co_return;
  store.CorrectUsage(totals);
  store.NoteFault("the teams' totals were wrong, and are counted again");
}

}  // namespace

Task Verify(Store& store, uint64_t& entries) {
  co_yield VerifyTables(store);
  store.CheckRecords();
  co_yield VerifyEntries(store, entries);
  co_yield RemoveOrphans(store);
}

}  // namespace kiln::artifacts
