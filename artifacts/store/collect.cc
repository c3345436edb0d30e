#include "artifacts/store/collect.h"

#include <algorithm>
#include <functional>
#include <set>

namespace kiln::artifacts {
namespace {

struct Node {
  std::chrono::seconds used;
  uint64_t size;
  std::string owner;
  std::vector<Digest> references;
  int depth = 0;  // Among entries of equal age, one is removed before those that it refers to.
};

constexpr std::chrono::seconds kForEver = std::chrono::seconds::max();

// Propagates each entry's time of last use to everything that it refers to, directly or not.
void PassUseOn(std::map<Digest, Node>& nodes) {
  std::vector<const Node*> pending;
  for (const auto& [key, node] : nodes) pending.push_back(&node);
  // The most recently used are taken first, so that each node's time changes only once.
  std::ranges::sort(pending, {}, &Node::used);
  while (!pending.empty()) {
    const Node& user = *pending.back();
    pending.pop_back();
    for (const Digest& key : user.references) {
      const auto found = nodes.find(key);
      if (found == nodes.end() || found->second.used > user.used) continue;
      Node& node = found->second;
      node.depth = user.depth + 1;
      if (std::exchange(node.used, user.used) < user.used) pending.push_back(&node);
    }
  }
}

}  // namespace

Usage Collect(Store& store, const SizeLimits& limits, const std::vector<Digest>& roots) {
  std::map<Digest, Node> nodes;
  store.ForEachEntry([&](const Digest& key, const Entry& entry) {
    nodes.try_emplace(nodes.end(), key, entry.used, entry.size, entry.provenance.owner,
                      entry.provenance.references);
  });
  for (const Digest& key : roots) {
    if (const auto found = nodes.find(key); found != nodes.end()) found->second.used = kForEver;
  }
  PassUseOn(nodes);
  std::vector<const std::pair<const Digest, Node>*> oldest_first;
  for (const auto& entry : nodes) {
    if (entry.second.used != kForEver) oldest_first.push_back(&entry);
  }
  std::ranges::stable_sort(oldest_first, {}, [](const auto* entry) {
    return std::pair(entry->second.used, entry->second.depth);
  });

  const auto exceeds = [&](const std::string& team, uint64_t bytes) {
    return limits.contains(team) && bytes > limits.at(team);
  };
  Usage removed;
  for (const auto* entry : oldest_first) {
    const auto& [key, node] = *entry;
    const auto own = store.usage().find(node.owner);
    if (!exceeds("", store.TotalUsage().bytes) &&
        (own == store.usage().end() || !exceeds(node.owner, own->second.bytes)))
      continue;
    store.Erase(key);
    removed = {removed.entries + 1, removed.bytes + node.size};
  }
  return removed;
}

namespace {

Usage PurgeWhere(Store& store, const std::function<bool(const Digest&, const Entry&)>& is_tainted) {
  std::map<Digest, uint64_t> sizes;
  std::multimap<Digest, Digest> users;
  std::vector<Digest> tainted;
  store.ForEachEntry([&](const Digest& key, const Entry& entry) {
    sizes[key] = entry.size;
    if (is_tainted(key, entry)) tainted.push_back(key);
    for (const Digest& part : entry.provenance.references) users.emplace(part, key);
  });
  std::set<Digest> seen(tainted.begin(), tainted.end());
  for (size_t i = 0; i < tainted.size(); ++i) {
    for (auto [user, end] = users.equal_range(tainted[i]); user != end; ++user) {
      if (seen.insert(user->second).second) tainted.push_back(user->second);
    }
  }
  Usage removed;
  for (const Digest& key : tainted) {
    store.Erase(key);
    removed = {removed.entries + 1, removed.bytes + sizes.at(key)};
  }
  store.database().Write({}, Durability::kSurvivesTheMachine);
  return removed;
}

}  // namespace

Usage Purge(Store& store, const std::string& supplier) {
  return PurgeWhere(store, [&](const Digest&, const Entry& entry) {
    return std::ranges::count(entry.provenance.suppliers, supplier) > 0;
  });
}

Usage Purge(Store& store, const Digest& key) {
  return PurgeWhere(store, [&](const Digest& each, const Entry&) { return each == key; });
}

}  // namespace kiln::artifacts
