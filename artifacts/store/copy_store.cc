#include "artifacts/store/copy_store.h"

#include <set>

#include "base/parallel.h"

namespace kiln::artifacts {
namespace {

constexpr uint64_t kCopiedAtOnce = uint64_t{64} << 20;
constexpr uint64_t kCommittedAtOnce = uint64_t{8} << 20;
constexpr size_t kParallelCopies = 16;

// These records describe where a store is kept, and not what it has.
bool StaysBehind(std::string_view name) { return name == kBucketRecord || name == kMovingRecord; }

void BeginCopy(const StoreSide& from, const StoreSide& to) {
  Require(!from.store.ReadRecord(kMovingRecord),
          "the source is itself the destination of a move that has not finished");
  if (from.store.migrating()) throw from.store.disk().FullError();
  if (const std::optional<std::string> folder = from.store.ReadRecord(kBucketRecord)) {
    Require(from.objects != nullptr, "the source keeps weights in a bucket; give it with --blobs");
    from.objects->Probe(*folder, Objects::Use::kRead);
  }
  const std::string id = from.store.Id();
  if (to.store.ReadRecord(kMovingRecord) != id) {
    for (const char* kind : {"key", "tag", "build"}) {
      to.store.ForEachRecord(Cat(kind, "/"), [&](std::string_view name, std::string_view) {
        throw InvalidInput("the destination is in use, and has the ", kind, " ", name,
                           "; a store moves only into an empty one");
      });
    }
  }
  if (to.objects != nullptr) {
    const std::optional<std::string> known = to.store.ReadRecord(kBucketRecord);
    const std::string folder = known.value_or(RandomName());
    if (!known) {
      to.objects->Probe(folder, Objects::Use::kCreate);
      to.store.WriteRecords({{kBucketRecord, folder}});
    }
    to.objects->Probe(folder, Objects::Use::kWrite);
  }
  to.store.WriteRecords({{kMovingRecord, id}});
}

// An entry on its way.
struct Carried {
  KeyedEntry source;
  std::optional<std::string> bytes;
  ObjectId object;
};

void Carry(const StoreSide& from, const StoreSide& to, Carried& carried) {
  const auto& [key, entry] = carried.source;
  if (!carried.bytes || DigestOf(*carried.bytes) != entry.digest)
    carried.bytes = BlobStore::ReadFrom(from.store.disk(), entry.digest);
  if (!carried.bytes && entry.object) carried.bytes = from.objects->Get(key, entry);
  if (!carried.bytes || to.objects == nullptr) return;
  carried.object = {to.store.mirror()->lease().epoch, RandomId()};
  to.objects->Put({key, carried.object}, *carried.bytes);
}

void CarryAll(const StoreSide& from, const StoreSide& to, std::vector<Carried> all,
              Copied& copied) {
  InParallel(all.size(), kParallelCopies, [&](size_t i) { Carry(from, to, all[i]); });
  for (auto& [source, bytes, object] : all) {
    Entry& entry = source.entry;
    if (!bytes) {
      ++copied.lost;
      continue;
    }
    const bool is_chunk = entry.only_in_bucket || (entry.provenance.is_upload() && !entry.has_copy);
    entry.has_copy &= !is_chunk;
    entry.only_in_bucket = is_chunk && object;
    entry.object = object;
    to.store.Adopt(source.key, entry, *bytes);
    copied.entries = {copied.entries.entries + 1, copied.entries.bytes + entry.size};
  }
  to.store.blobs().Sync();
  to.store.Flush();
}

void CopyEntries(const StoreSide& from, const StoreSide& to, const std::function<void()>& check_in,
                 Copied& copied) {
  for (auto slice = from.store.Slice({}); !slice.empty();
       slice = from.store.Slice(slice.back().key)) {
    std::vector<Carried> some;
    for (uint64_t bytes = 0; const KeyedEntry& each : slice) {
      const std::optional<Entry> there = to.store.Peek(each.key);
      if (there && there->digest == each.entry.digest) {
        copied.entries = {copied.entries.entries + 1, copied.entries.bytes + there->size};
        continue;
      }
      some.emplace_back(each, from.store.ContentInDatabase(each.entry));
      bytes += each.entry.size;
      if (bytes < kCopiedAtOnce) continue;
      CarryAll(from, to, std::exchange(some, {}), copied);
      bytes = 0;
      check_in();
    }
    CarryAll(from, to, std::move(some), copied);
    check_in();
  }
}

uint64_t CopyRecords(Store& from, Store& to, const std::function<void()>& check_in) {
  std::set<std::string> names;
  Batch batch;
  uint64_t bytes = 0;
  from.ForEachRecord("", [&](std::string_view name, std::string_view value) {
    if (StaysBehind(name)) return;
    batch.emplace_back(*names.emplace(name).first, value);
    bytes += name.size() + value.size();
    if (bytes < kCommittedAtOnce) return;
    to.WriteRecords(std::exchange(batch, {}));
    to.Flush();
    bytes = 0;
    check_in();
  });
  to.ForEachRecord("", [&](std::string_view name, std::string_view) {
    if (!StaysBehind(name) && !names.contains(std::string(name)))
      batch.emplace_back(name, std::nullopt);
  });
  to.WriteRecords(batch);
  return names.size();
}

}  // namespace

Copied CopyStore(const StoreSide& from, const StoreSide& to,
                 const std::function<void()>& check_in) {
  BeginCopy(from, to);
  Copied copied;
  CopyEntries(from, to, check_in, copied);
  copied.records = CopyRecords(from.store, to.store, check_in);
  from.store.Confirm();
  // The next coordinator then works out which tags and builds lack something.
  if (copied.lost > 0) {
    to.store.NoteFault(
        Cat(copied.lost, " entries were damaged or missing when the store was moved"));
    to.store.Maintain();
  }
  to.store.WriteRecords({{kMovingRecord, std::nullopt}});
  return copied;
}

}  // namespace kiln::artifacts
