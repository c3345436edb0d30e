#include "coordinator/storage/holds.h"

#include <utility>

namespace kiln::coordinator {
namespace {

constexpr size_t kUnheldPerSlice = 64;

}  // namespace

void Holds::Open(const std::string& holder, bool anew) {
  Holder& opened = holders_[holder];
  if (anew) opened.refusal.reset();
}

void Holds::RequireOpen(const std::string& holder) const {
  const auto found = holders_.find(holder);
  if (found == holders_.end()) throw Transient("the upload has ended");
  if (found->second.refusal) throw Error(*found->second.refusal);
}

void Holds::Hold(const std::string& holder, const Digest& key) {
  const auto found = holders_.find(holder);
  if (found != holders_.end() && found->second.keys.insert(key).second) ++held_[key].holders;
}

void Holds::HoldNew(const std::string& holder, const Digest& key, const std::string& team,
                    uint64_t size) {
  const bool was_held = held_.contains(key);
  Hold(holder, key);
  const auto found = held_.find(key);
  if (was_held || found == held_.end()) return;
  found->second.team = team;
  found->second.size = size;
  tentative_[team] += size;
  tentative_[""] += size;
}

bool Holds::Has(const std::string& holder, const Digest& key) const {
  const auto found = holders_.find(holder);
  return found != holders_.end() && found->second.keys.contains(key);
}

void Holds::Confirm(Held& held) {
  if (held.team.empty()) return;
  for (const std::string& name : {std::exchange(held.team, ""), std::string()}) {
    tentative_[name] -= held.size;
    if (tentative_[name] == 0) tentative_.erase(name);
  }
}

void Holds::Refuse(const std::string& holder, const Error& error) {
  if (const auto found = holders_.find(holder); found != holders_.end())
    found->second.refusal = error;
}

void Holds::Release(const std::string& holder) {
  const auto found = holders_.find(holder);
  if (found == holders_.end()) return;
  std::vector<Digest> unwanted;
  for (const Digest& key : std::exchange(found->second.keys, {})) {
    Held& held = held_.at(key);
    if (--held.holders > 0) continue;
    if (found->second.refusal && !held.team.empty()) {
      unwanted.push_back(key);
    } else {
      Confirm(held);
      held_.erase(key);
    }
  }
  if (unwanted.empty()) return;
  ++removals_;
  background_.Start(RemoveUnheld(std::move(unwanted)), [this](const auto&) { --removals_; });
}

// Another holder may have come for a key meanwhile. What cannot be removed is left to a collection.
artifacts::Task Holds::RemoveUnheld(std::vector<Digest> keys) {
  for (size_t i = 0; i < keys.size(); ++i) {
    if ((i + 1) % kUnheldPerSlice == 0) co_yield artifacts::Task::Pause();
    const auto found = held_.find(keys[i]);
    if (found == held_.end() || found->second.holders > 0) continue;
    Confirm(found->second);
    held_.erase(found);
    try {
      store_.Erase(keys[i]);
    } catch (const Error&) {
      continue;
    }
  }
  co_yield artifacts::Task::Work([&] { store_.blobs().RemoveDiscarded(); });
}

void Holds::Close(const std::string& holder) {
  Release(holder);
  holders_.erase(holder);
}

void Holds::Keep(const std::string& holder) {
  const auto found = holders_.find(holder);
  if (found == holders_.end()) return;
  for (const Digest& key : found->second.keys) Confirm(held_.at(key));
  Close(holder);
}

void Holds::AddRoots(std::vector<Digest>& roots) const {
  for (const auto& [key, held] : held_) {
    if (held.holders > 0) roots.push_back(key);
  }
}

}  // namespace kiln::coordinator
