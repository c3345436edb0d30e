#include "coordinator/storage/store_health.h"

#include <algorithm>
#include <set>

#include "artifacts/store/verify.h"
#include "base/log.h"

namespace kiln::coordinator {
namespace {

constexpr const char* kLossesRecord = "losses";
constexpr const char* kVerifiedRecord = "verified";
constexpr size_t kMaxLosses = 10'000;
constexpr size_t kNeedsPerSlice = 256;
constexpr std::chrono::seconds kRecheckInterval(5);

std::string LossPrefix(const std::string& team) { return "team " + team + ": "; }

}  // namespace

StoreHealth::StoreHealth(artifacts::Store& store, Background& background, BucketKeeper& bucket,
                         WallTime interval, std::function<std::vector<Need>()> needs,
                         std::function<void()> repaired)
    : store_(store),
      background_(background),
      bucket_(bucket),
      interval_(interval),
      needs_(std::move(needs)),
      repaired_(std::move(repaired)),
      losses_(store.ReadTexts(kLossesRecord)),
      verified_(std::stoll(store.ReadRecord(kVerifiedRecord).value_or("0"))),
      recheck_(!store.faults().empty()) {}

void StoreHealth::Verify(Verified verified) {
  waiting_.push_back(std::move(verified));
  if (!checking_) Start();
}

void StoreHealth::WhenChecked(Done done) {
  if (!checking_ && losses_.empty() && !recheck_ && repairs_ == store_.repairs())
    return done(std::nullopt);
  waiting_for_losses_.push_back(std::move(done));
  if (!checking_) Start();
}

void StoreHealth::Tick(std::chrono::milliseconds now) {
  if (checking_) {
    next_recheck_ = now + kRecheckInterval;
    return;
  }
  if (!losses_.empty() && now >= next_recheck_) {
    recheck_ = true;
    next_recheck_ = now + kRecheckInterval;
  }
  const bool can_verify = !bucket_.has_bucket() || bucket_.is_ready();
  if (can_verify && interval_ > WallTime() &&
      std::chrono::abs(store_.Now() - verified_) >= interval_) {
    const bool is_first = verified_ == WallTime();
    verified_ = store_.Now();
    // The first interval starts with the first coordinator.
    if (is_first) {
      return store_.WriteRecords({{kVerifiedRecord, Cat(verified_.count())}},
                                 artifacts::Durability::kSurvivesTheProcess);
    }
    return Verify([](const auto&, uint64_t) {});
  }
  if (recheck_ || repairs_ != store_.repairs()) Start();
}

void StoreHealth::Start() {
  checking_ = true;
  entries_ = 0;
  std::vector<Verified> served = std::exchange(waiting_, {});
  artifacts::Task task = Check(!served.empty());
  background_.Start(std::move(task), [this, served](const std::optional<Error>& error) {
    checking_ = false;
    if (error) LogWarning("verification failed", {{"error", error->what()}});
    for (const Verified& each : served) each(error, entries_);
    for (const Done& each : std::exchange(waiting_for_losses_, {})) each(error);
    if (!waiting_.empty()) Start();
  });
}

artifacts::Task StoreHealth::Check(bool whole_store) {
  if (whole_store) {
    co_yield artifacts::Verify(store_, entries_);
    co_yield bucket_.Verify();
  }
  recheck_ = false;
  if (std::exchange(repairs_, store_.repairs()) != store_.repairs()) repaired_();
  co_yield FindLosses();
  if (!whole_store) co_return;
  verified_ = store_.Now();
  LogInfo("verified", {{"entries", static_cast<int64_t>(entries_)}});
  if (store_.disk().Shortfall(0) == 0) {
    store_.WriteRecords({{kVerifiedRecord, Cat(verified_.count())}},
                        artifacts::Durability::kSurvivesTheProcess);
  }
}

artifacts::Task StoreHealth::FindLosses() {
  std::set<std::string> suspects;
  size_t steps = 0;
  for (const Need& need : needs_()) {
    const std::optional<artifacts::Entry> entry = store_.Peek(need.key);
    bool whole = entry.has_value();
    for (size_t i = 0; whole && i < entry->provenance.references.size(); ++i) {
      whole = store_.Peek(entry->provenance.references[i]).has_value();
      if (++steps % kNeedsPerSlice == 0) co_yield artifacts::Task::Pause();
    }
    if (!whole) suspects.insert(LossPrefix(need.team) + need.loss);
    if (++steps % kNeedsPerSlice == 0) co_yield artifacts::Task::Pause();
  }
  // A tag or a build that was dropped during the check has lost nothing.
  std::vector<std::string> losses;
  for (const Need& need : suspects.empty() ? std::vector<Need>() : needs_()) {
    const std::string loss = LossPrefix(need.team) + need.loss;
    if (suspects.erase(loss) > 0 && losses.size() < kMaxLosses) losses.push_back(loss);
  }
  if (losses == losses_) co_return;
  const std::set<std::string> known(losses_.begin(), losses_.end());
  for (const std::string& loss : losses) {
    if (!known.contains(loss)) store_.NoteFault(loss);
  }
  losses_ = std::move(losses);
  store_.WriteTexts(kLossesRecord, losses_);
}

std::vector<std::string> StoreHealth::LossesOf(const std::string& team) const {
  std::vector<std::string> losses = losses_;
  if (!team.empty())
    std::erase_if(losses, [&](const auto& loss) { return !loss.starts_with(LossPrefix(team)); });
  return losses;
}

}  // namespace kiln::coordinator
