#include "coordinator/storage/quotas.h"

#include <algorithm>

#include "base/log.h"

namespace kiln::coordinator {
namespace {

using artifacts::Usage;

constexpr const char* kLimitRecords = "limit/";
// A collection scans every entry, so each frees at least a tenth of the limit, and Tick then waits
// for kRest before it starts another.
constexpr uint64_t kClearedPart = 10;
constexpr std::chrono::seconds kRest(30);

}  // namespace

Quotas::Quotas(artifacts::Store& store, std::function<std::vector<Digest>()> roots)
    : store_(store), roots_(std::move(roots)) {
  store.ForEachRecord(kLimitRecords, [&](std::string_view team, std::string_view bytes) {
    limits_.emplace(team, std::stoull(std::string(bytes)));
  });
}

void Quotas::SetLimit(const std::string& team, uint64_t bytes) {
  store_.WriteRecords(
      {{kLimitRecords + team, bytes == 0 ? std::nullopt : std::optional(std::to_string(bytes))}});
  limits_[team] = bytes;
  if (bytes == 0) limits_.erase(team);
  next_collection_ = {};
}

uint64_t Quotas::BytesOf(const std::string& team) const {
  if (team.empty()) return store_.TotalUsage().bytes;
  return store_.usage().contains(team) ? store_.usage().at(team).bytes : 0;
}

bool Quotas::CollectFor(const std::string& team, uint64_t bytes) {
  artifacts::SizeLimits goals;
  for (const auto& [name, limit] : limits_) {
    const bool concerned = team.empty() || name.empty() || name == team;
    if (concerned && BytesOf(name) + bytes > limit)
      goals[name] = limit - std::min(limit, std::max(bytes, limit / kClearedPart));
  }
  if (goals.empty()) return false;
  const Usage removed = artifacts::Collect(store_, goals, roots_());
  if (removed.entries == 0) return true;
  store_.database().Reclaim(false);
  LogInfo("collected", {{"entries", static_cast<int64_t>(removed.entries)},
                        {"bytes", static_cast<int64_t>(removed.bytes)}});
  return true;
}

void Quotas::MakeRoom(const std::string& team, uint64_t bytes) {
  if (!CollectFor(team, bytes)) return;
  for (const std::string& name : {team, std::string()}) {
    if (!limits_.contains(name) || BytesOf(name) + bytes <= limits_.at(name)) continue;
    throw Transient(
        name.empty() ? "the store's size limit" : "the quota of team " + name, ", ",
        limits_.at(name),
        " bytes, is taken up by kept builds and tags; drop some with kiln cancel --forget or "
        "kiln tag remove, or raise it with kiln store limit");
  }
}

void Quotas::Tick(std::chrono::milliseconds now) {
  if (now >= next_collection_ && CollectFor("", 0)) next_collection_ = now + kRest;
}

Usage Quotas::CollectNow(uint64_t bytes) {
  artifacts::SizeLimits goals = limits_;
  goals[""] = std::min(bytes, goals.contains("") ? goals.at("") : bytes);
  const Usage removed = artifacts::Collect(store_, goals, roots_());
  store_.database().Reclaim(true);
  return removed;
}

}  // namespace kiln::coordinator
