#include "artifacts/store/purge.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <unordered_set>

namespace kiln::artifacts {
namespace {

constexpr size_t kPurgedPerSlice = 64;

Task PurgeWhere(Store& store, std::function<bool(const Digest&, const Entry&)> is_source,
                Usage& removed) {
  std::unordered_set<Digest, DigestHash> tainted;
  const auto is_tainted = [&](const Digest& key, const Entry& entry) {
    return is_source(key, entry) ||
           std::ranges::any_of(entry.provenance.references,
                               [&](const Digest& part) { return tainted.contains(part); });
  };
  std::deque<Digest> doomed;
  // An entry may be made from a tainted one at a key that the last pass has gone by.
  const auto observer = store.Observe([&](const Digest& key, auto* before, const Entry* after) {
    if (after != nullptr && after != before && !tainted.contains(key) && is_tainted(key, *after))
      doomed.push_back(key);
  });
  for (size_t known = SIZE_MAX; std::exchange(known, tainted.size()) != tainted.size();) {
    std::optional<Digest> last;
    do {
      co_yield Task::Pause();
      const std::vector<KeyedEntry> slice = store.Slice(last);
      for (const auto& [key, entry] : slice) {
        if (!tainted.contains(key) && is_tainted(key, entry)) doomed.push_back(key);
      }
      for (size_t step = 1; !doomed.empty(); ++step) {
        if (step % kPurgedPerSlice == 0) co_yield Task::Pause();
        const Digest key = doomed.front();
        doomed.pop_front();
        const std::optional<Entry> entry = store.Peek(key);
        tainted.insert(key);
        store.Erase(key);
        if (entry) removed = {removed.entries + 1, removed.bytes + entry->size};
      }
      last = slice.empty() ? std::nullopt : std::optional(slice.back().key);
    } while (last);
  }
  store.WriteRecords({{kPurgeRecord, RandomName()}});
}

}  // namespace

Task Purge(Store& store, std::string supplier, Usage& removed) {
  const auto supplied = [supplier = std::move(supplier)](const Digest&, const Entry& entry) {
    return std::ranges::count(entry.provenance.suppliers, supplier) > 0;
  };
  return PurgeWhere(store, supplied, removed);
}

Task Purge(Store& store, Digest key, Usage& removed) {
  return PurgeWhere(
      store, [key](const Digest& each, const Entry&) { return each == key; }, removed);
}

}  // namespace kiln::artifacts
