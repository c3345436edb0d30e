#include "coordinator/scheduler/pools.h"

#include <algorithm>
#include <cstdint>

#include "base/text.h"

namespace kiln::coordinator {
namespace {

constexpr double kBlameForQuarantine = 3;
constexpr double kBlameForgivenPerSuccess = 0.05;
// A host that keeps going down does many jobs in between, so only one in this time counts.
constexpr std::chrono::seconds kForgivingInterval(15);
constexpr std::chrono::minutes kFirstQuarantine(5);
constexpr int kMaxDoublings = 2;
// A pool replaces a worker that has died, so it still counts for a moment after its last one.
constexpr std::chrono::seconds kReplacementTime(2);
constexpr std::chrono::hours kRememberedFor(12);

}  // namespace

std::shared_ptr<Pool> Pools::Join(const std::string& host, uint32_t id,
                                  const Capabilities& capabilities) {
  std::shared_ptr<Pool> found;
  uint64_t kind = 0;
  for (const std::shared_ptr<Pool>& pool : pools_) {
    if ((kind != 0 && pool->kind != kind) || (kind == 0 && pool->capabilities != capabilities))
      continue;
    kind = pool->kind;
    if (pool->host != host || (pool->id != id && (pool->workers > 0 || found))) continue;
    found = pool;
    if (pool->id == id) break;
  }
  if (!found) {
    found = pools_.emplace_back(
        std::make_shared<Pool>(host, id, capabilities, kind == 0 ? ++kinds_ : kind));
  }
  found->id = id;
  ++found->workers;
  return found;
}

void Pools::Leave(Pool& pool) const {
  if (--pool.workers == 0) pool.vacated = now_;
}

bool Pools::IsPresent(const Pool& pool) const {
  return pool.workers > 0 || now_ - pool.vacated < kReplacementTime;
}

bool Pools::Tick(Time now) {
  now_ = now;
  std::erase_if(pools_, [&](const std::shared_ptr<Pool>& pool) {
    return !IsPresent(*pool) && (pool->tries_failed == 0 || now - pool->vacated > kRememberedFor);
  });
  bool ended = false;
  for (const std::shared_ptr<Pool>& pool : pools_) {
    if (pool->quarantine.empty() || now < pool->quarantined_until) continue;
    // One more failure brings it back into quarantine.
    pool->quarantine.clear();
    pool->blame = kBlameForQuarantine - 1;
    ended = true;
  }
  return ended;
}

void Pools::NoteFailure(const FailedTry& failure) {
  failure.pool->failing = true;
  ++failure.pool->tries_failed;
  failure.pool->last_failure = failure.cause;
}

bool Pools::NoteSuccess(Pool& pool, const std::vector<FailedTry>& failures) const {
  pool.proven = true;
  pool.failing = false;
  if (now_ - pool.forgiven >= kForgivingInterval) {
    pool.forgiven = now_;
    pool.blame = std::max(0.0, pool.blame - kBlameForgivenPerSuccess);
  }
  if (pool.blame == 0) pool.quarantines = 0;
  bool begun = false;
  for (const FailedTry& failure : failures) {
    Pool& other = *failure.pool;
    // The tries that one crash or one outage ends together count once.
    if (&other == &pool || failure.lease < other.blamed_until_lease || !other.quarantine.empty())
      continue;
    other.blamed_until_lease = failure.next_lease;
    if (++other.blame <= kBlameForQuarantine - 1 + kBlameForgivenPerSuccess / 2) continue;
    other.quarantine =
        Cat("jobs that failed there succeeded elsewhere; of the last, ", failure.cause);
    other.quarantined_until =
        now_ + kFirstQuarantine * (1 << std::min(other.quarantines++, kMaxDoublings));
    begun = true;
  }
  return begun;
}

Pools::Doubt Pools::DoubtOf(const Pool& pool, const std::vector<FailedTry>& failures) {
  size_t here = 0;
  size_t on_host = 0;
  for (const FailedTry& failure : failures) {
    here += failure.pool.get() == &pool ? 1 : 0;
    on_host += failure.pool->host == pool.host ? 1 : 0;
  }
  return {!pool.quarantine.empty(), here, on_host, (pool.failing ? 2 : 0) + (pool.proven ? 0 : 1)};
}

Pools::Doubt Pools::LeastDoubt(const Requirements& requirements,
                               const std::vector<FailedTry>& failures) const {
  Doubt least{true, SIZE_MAX, 0, 0};
  for (const std::shared_ptr<Pool>& pool : pools_) {
    if (!IsPresent(*pool)) continue;
    if (const Doubt doubt = DoubtOf(*pool, failures);
        doubt < least && pool->capabilities.Meet(requirements))
      least = doubt;
  }
  return least;
}

bool Pools::HasSound(const Requirements& requirements, const Pool* except) const {
  return std::ranges::any_of(pools_, [&](const std::shared_ptr<Pool>& pool) {
    return pool.get() != except && pool->quarantine.empty() && IsPresent(*pool) &&
           pool->capabilities.Meet(requirements);
  });
}

}  // namespace kiln::coordinator
