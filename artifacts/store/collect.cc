#include "artifacts/store/collect.h"

#include <algorithm>
#include <deque>
#include <set>
#include <tuple>

namespace kiln::artifacts {
namespace {

constexpr size_t kReadsPerSlice = 256;
constexpr size_t kRemovalsPerSlice = 64;

// An entry that may be removed.
struct Candidate {
  Digest key;
  std::chrono::seconds used;
  uint64_t size;
  const std::string* owner;
  bool is_blob;
  bool is_on_disk;
  bool is_referred_to = false;  // Among entries of equal age, these go after the others.
};

struct Reference {
  Digest key;
  std::chrono::seconds used;  // When the entry that has the reference was last used.
};

// `candidates` must be in the order of their keys.
void SortOldestFirst(std::deque<Candidate>& candidates, const std::deque<Reference>& references) {
  for (const auto& [key, used] : references) {
    const auto found = std::ranges::lower_bound(candidates, key, {}, &Candidate::key);
    if (found == candidates.end() || found->key != key || found->used > used) continue;
    found->used = used;
    found->is_referred_to = true;
  }
  // Within one age the order of keys is kept, in which the database removes them soonest.
  std::ranges::sort(candidates, {}, [](const Candidate& each) {
    return std::tie(each.used, each.is_referred_to, each.key);
  });
}

void Reduce(uint64_t& left, uint64_t size) { left -= std::min(left, size); }

}  // namespace

Collection::Collection(Store& store)
    : store_(store), observer_(store.Observe([this](const Digest& key, auto*, const Entry* after) {
        if (after == nullptr) return;
        used_meanwhile_.insert(key);
        used_meanwhile_.insert(after->provenance.references.begin(),
                               after->provenance.references.end());
      })) {}

Task Collection::Mark(std::vector<Digest> roots) {
  for (size_t step = 1; !roots.empty(); ++step) {
    if (step % kReadsPerSlice == 0) co_yield Task::Pause();
    const Digest key = roots.back();
    roots.pop_back();
    const std::optional<Entry> entry = marked_.insert(key).second ? store_.Peek(key) : std::nullopt;
    if (!entry) continue;
    pinned_[""] += entry->size;
    pinned_[entry->provenance.owner] += entry->size;
    std::ranges::copy(entry->provenance.references, std::back_inserter(roots));
  }
}

Task Collection::Sweep(Excess excess) {
  std::set<std::string> owners;
  std::deque<Candidate> candidates;
  std::deque<Reference> references;
  uint64_t all_bytes = 0;
  uint64_t blob_bytes = 0;
  for (auto slice = store_.Slice({}); !slice.empty(); slice = store_.Slice(slice.back().key)) {
    const std::chrono::seconds now = store_.Now();
    for (const auto& [key, entry] : slice) {
      if (marked_.contains(key)) continue;
      const std::chrono::seconds used = std::min(entry.used, now);
      for (const Digest& part : entry.provenance.references) references.emplace_back(part, used);
      candidates.emplace_back(key, used, entry.size, &*owners.insert(entry.provenance.owner).first,
                              entry.belongs_in_blob(), !entry.only_in_bucket);
      if (entry.only_in_bucket) continue;
      all_bytes += entry.size;
      blob_bytes += entry.belongs_in_blob() ? entry.size : 0;
    }
    co_yield Task::Pause();
  }
  co_yield Task::Work([&] {
    SortOldestFirst(candidates, references);
    references.clear();
  });

  const bool blobs_suffice = blob_bytes >= excess.disk_bytes;
  if (!blobs_suffice && (!excess.disk_bytes_from_database || all_bytes < excess.disk_bytes))
    excess.disk_bytes = 0;
  if (excess.disk_bytes > 0) excess.disk_bytes += excess.spare_disk_bytes;
  const auto is_left = [](const auto& team) { return team.second > 0; };
  for (size_t step = 1, erased = 0; !candidates.empty(); candidates.pop_front(), ++step) {
    if (step % (kReadsPerSlice * kRemovalsPerSlice) == 0 || erased == kRemovalsPerSlice) {
      if (excess.disk_bytes == 0 && std::ranges::none_of(excess.bytes, is_left)) break;
      erased = 0;
      co_yield store_.blobs().has_discarded()
          ? Task::Work([&] { store_.blobs().RemoveDiscarded(); })
          : Task::Pause();
    }
    const Candidate& candidate = candidates.front();
    uint64_t& of_team = excess.bytes[*candidate.owner];
    const bool for_disk =
        excess.disk_bytes > 0 && candidate.is_on_disk && (candidate.is_blob || !blobs_suffice);
    if ((of_team == 0 && excess.bytes[""] == 0 && !for_disk) ||
        used_meanwhile_.contains(candidate.key))
      continue;
    store_.Erase(candidate.key);
    ++erased;
    Reduce(of_team, candidate.size);
    Reduce(excess.bytes[""], candidate.size);
    if (for_disk) Reduce(excess.disk_bytes, candidate.size);
    removed_ = {removed_.entries + 1, removed_.bytes + candidate.size};
  }
  co_yield Task::Work([&] {
    candidates.clear();
    marked_.clear();
    store_.blobs().RemoveDiscarded();
  });
}

Task RemoveOrphans(Store& store) {
  std::vector<Digest> found;
  std::vector<size_t> shards;
  co_yield Task::Work([&] { shards = store.blobs().ShardsInUse(); });
  for (const size_t shard : shards) {
    co_yield Task::Work([&] { found = store.blobs().List(shard); });
    for (size_t i = 0; i < found.size(); ++i) {
      if (!store.IsHeld(found[i])) store.blobs().Discard(found[i]);
      if ((i + 1) % kReadsPerSlice == 0) co_yield Task::Pause();
    }
  }
  co_yield Task::Work([&] {
    store.blobs().RemoveDiscarded();
    found = store.copies().Keys();
  });
  for (size_t i = 0; i < found.size(); ++i) {
    if (!store.Peek(found[i])) store.copies().Remove(found[i]);
    if ((i + 1) % kReadsPerSlice == 0) co_yield Task::Pause();
  }
}

}  // namespace kiln::artifacts
