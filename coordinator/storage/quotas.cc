#include "coordinator/storage/quotas.h"

#include <algorithm>
#include <functional>

#include "base/log.h"

namespace kiln::coordinator {
namespace {

using artifacts::BytesByTeam;
using artifacts::Task;

constexpr const char* kLimitRecords = "limit/";
// A collection scans every entry, so each frees at least a tenth of the limit. After one that could
// not free enough, Tick waits for kRest before it starts another.
constexpr uint64_t kClearedPart = 10;
constexpr std::chrono::seconds kRest(30);

uint64_t ValueOf(const BytesByTeam& bytes, const std::string& name) {
  const auto found = bytes.find(name);
  return found == bytes.end() ? 0 : found->second;
}

void AddTo(BytesByTeam& bytes, const std::string& team, uint64_t more) {
  bytes[team] += more;
  bytes[""] += more;
}

}  // namespace

Quotas::Quotas(artifacts::Store& store, Background& background, BucketKeeper& bucket,
               const Holds& holds, std::function<std::vector<Digest>()> roots)
    : store_(store),
      background_(background),
      bucket_(bucket),
      holds_(holds),
      roots_(std::move(roots)) {
  store.ForEachRecord(kLimitRecords, [&](std::string_view team, std::string_view bytes) {
    limits_.emplace(team, std::stoull(std::string(bytes)));
  });
}

void Quotas::SetLimit(const std::string& team, uint64_t bytes, const Author& author) {
  WriteChange(
      store_,
      {{kLimitRecords + team, bytes == 0 ? std::nullopt : std::optional(std::to_string(bytes))}},
      author, {"limit changed", "limit", Cat(bytes), team, Cat("was ", ValueOf(limits_, team))});
  limits_[team] = bytes;
  if (bytes == 0) limits_.erase(team);
  next_collection_ = {};
}

uint64_t Quotas::BytesOf(const std::string& name) const {
  if (name.empty()) return store_.TotalUsage().bytes;
  return store_.usage().contains(name) ? store_.usage().at(name).bytes : 0;
}

void Quotas::NotePinned(const std::string& team, uint64_t bytes) {
  AddTo(pinned_since_roots_, team, bytes);
  if (pinned_) AddTo(*pinned_, team, bytes);
}

void Quotas::BeginWrite(const std::string& team, uint64_t bytes) {
  NotePinned(team, bytes);
  AddTo(writing_, team, bytes);
}

void Quotas::EndWrite(const std::string& team, uint64_t bytes) { AddTo(writing_, team, -bytes); }

std::optional<Error> Quotas::RefusalByLimits(const Applicant& applicant) const {
  for (const std::string& name : {applicant.team, std::string()}) {
    const auto limit = limits_.find(name);
    if (limit == limits_.end()) continue;
    const uint64_t taken = std::min(BytesOf(name) + ValueOf(writing_, name),
                                    pinned_ ? ValueOf(*pinned_, name) : UINT64_MAX);
    if (taken + applicant.bytes <= limit->second) continue;
    return Transient(name.empty() ? "the store's size limit" : "the quota of team " + name, ", ",
                     limit->second, " bytes, has no room for ", applicant.bytes,
                     " more beside kept builds, tags and uploads; drop some with kiln cancel "
                     "--forget or kiln tag remove, or raise it with kiln store limit");
  }
  return std::nullopt;
}

uint64_t Quotas::ShortfallFor(uint64_t bytes) const {
  return store_.disk().Shortfall(bucket_.has_bucket() ? 0 : bytes + ValueOf(writing_, ""));
}

void Quotas::Admit(const std::string& team, uint64_t bytes, Done done) {
  Applicant applicant{team, bytes, std::move(done)};
  if (bytes == 0 || (!RefusalByLimits(applicant) && ShortfallFor(bytes) == 0))
    return applicant.done(std::nullopt);
  next_.applicants.push_back(std::move(applicant));
  StartRound();
}

void Quotas::CollectNow(uint64_t bytes, Collected collected) {
  next_.orders.push_back({bytes, std::move(collected)});
  StartRound();
}

void Quotas::Tick(std::chrono::milliseconds now) {
  now_ = now;
  if (collecting_ || now < next_collection_) return;
  const artifacts::Excess excess = ExcessOf({});
  if (!excess.bytes.empty() || excess.disk_bytes > 0) StartRound();
}

artifacts::Excess Quotas::ExcessOf(const Round& round) const {
  artifacts::Excess excess{.disk_bytes_from_database = !round.orders.empty()};
  BytesByTeam limits = limits_;
  for (const Order& order : round.orders)
    limits[""] = std::min(order.bytes, limits.contains("") ? limits.at("") : order.bytes);
  for (const auto& [name, limit] : limits) {
    const uint64_t bytes =
        BytesOf(name) - std::min(BytesOf(name), ValueOf(holds_.tentative(), name));
    if (bytes > limit)
      excess.bytes[name] = bytes - limit + (round.orders.empty() ? limit / kClearedPart : 0);
  }
  uint64_t largest = 0;
  for (const Applicant& applicant : round.applicants) largest = std::max(largest, applicant.bytes);
  excess.disk_bytes = ShortfallFor(largest);
  excess.spare_disk_bytes = store_.disk().margin();
  return excess;
}

void Quotas::StartRound() {
  if (std::exchange(collecting_, true)) return;
  const auto round = std::make_shared<Round>();
  background_.Start(Collect(*round),
                    [this, round](const std::optional<Error>& error) { EndRound(*round, error); });
}

Task Quotas::Collect(Round& round) {
  round = std::exchange(next_, {});
  artifacts::Collection collection(store_);
  pinned_since_roots_ = writing_;
  co_yield collection.Mark(roots_());
  pinned_ = collection.pinned();
  for (const auto& [name, bytes] : pinned_since_roots_) (*pinned_)[name] += bytes;
  // Those that wait for room on the disk stay.
  for (Applicant& applicant : std::exchange(round.applicants, {})) {
    const bool fits_disk = ShortfallFor(applicant.bytes) == 0;
    if (const std::optional<Error> refusal = RefusalByLimits(applicant); refusal || fits_disk) {
      std::exchange(applicant.done, nullptr)(refusal);
    } else {
      round.applicants.push_back(std::move(applicant));
    }
  }
  artifacts::Excess excess = ExcessOf(round);
  // An applicant is no reason to scan the store again while a fruitless collection rests.
  if (round.orders.empty() && now_ < next_collection_) excess.bytes.clear();
  std::erase_if(excess.bytes, [&](const auto& each) {
    return ValueOf(collection.pinned(), each.first) >= BytesOf(each.first);
  });
  if (!excess.bytes.empty() || excess.disk_bytes > 0) co_yield collection.Sweep(std::move(excess));
  round.removed = collection.removed();
}

void Quotas::EndRound(Round& round, const std::optional<Error>& error) {
  collecting_ = false;
  if (error) LogWarning("collection failed", {{"error", error->what()}});
  if (round.removed.entries > 0) {
    LogInfo("collected", {{"entries", static_cast<int64_t>(round.removed.entries)},
                          {"bytes", static_cast<int64_t>(round.removed.bytes)}});
  }
  if (!round.orders.empty()) {
    // After a collection that ran out of room, freeing disk space is what helps.
    const std::optional<Error> other = error && ShortfallFor(0) > 0 ? std::nullopt : error;
    background_.Start(FreeDiskSpace(), [other, orders = round.orders, removed = round.removed](
                                           const std::optional<Error>& failure) {
      for (const Order& order : orders) order.collected(failure ? failure : other, removed);
    });
  }
  if (!next_.applicants.empty() || !next_.orders.empty()) StartRound();
  for (const Applicant& applicant : round.applicants) {
    std::optional<Error> refusal = error ? error : RefusalByLimits(applicant);
    if (!refusal && ShortfallFor(applicant.bytes) > 0) refusal = store_.disk().FullError();
    applicant.done(refusal);
  }
  if (const artifacts::Excess left = ExcessOf({}); !left.bytes.empty() || left.disk_bytes > 0)
    next_collection_ = now_ + kRest;
}

// A compaction needs free space itself. If there is too little even for that, the database is made
// anew without its cache, which needs none.
Task Quotas::FreeDiskSpace() {
  co_yield artifacts::RemoveOrphans(store_);
  try {
    store_.WithDatabase([](artifacts::Database& database) { database.Reclaim(); });
    do {
      co_yield store_.WithDatabase(std::mem_fn(&artifacts::Database::WaiterForReclaimed));
    } while (store_.WithDatabase(std::mem_fn(&artifacts::Database::reclaiming)));
    store_.WithDatabase([](artifacts::Database& database) {
      database.AwaitReclaimed();
      database.Write({});
    });
  } catch (const Error&) {
    const uint64_t shortfall = store_.disk().Shortfall(0);
    if (shortfall == 0 || store_.DiskBytes() - store_.blobs().DiskBytes() < shortfall) throw;
    LogWarning("cache dropped", {{"cause", "the disk has no room to compact the database"}});
    store_.DropCache();
  }
  if (store_.disk().Shortfall(0) > 0) throw store_.disk().FullError();
  co_yield bucket_.RemoveOrphans();
  store_.Commit();
}

}  // namespace kiln::coordinator
