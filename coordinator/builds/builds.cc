#include "coordinator/builds/builds.h"

#include <algorithm>

#include "base/log.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

using artifacts::Durability;

using State = BuildModel::State;

constexpr std::chrono::seconds kRetryInterval(2);
// How long a build waits for its client to connect again: the first if it is not kept, and the
// second if it is kept but not yet committed.
constexpr std::chrono::seconds kAttachedTimeout(3);
constexpr std::chrono::minutes kUploadTimeout(10);
// A wrong clock at one start of the coordinator costs a build at most this part of its time.
constexpr int kGapsPerKeep = 4;
constexpr std::chrono::minutes kAgeResolution(1);

constexpr size_t kMaxPastBuilds = 50;
constexpr size_t kMaxPastModels = 20'000;

}  // namespace

Builds::Builds(artifacts::Store& store, Holds& holds, TuningRecords& records, Pipeline& pipeline,
               protocol::Sender send, std::function<WallTime()> clock, WallTime keep,
               std::shared_ptr<RemoteTier> remote)
    : store_(store),
      holds_(holds),
      tuning_{store, records},
      pipeline_(pipeline),
      send_(std::move(send)),
      clock_(std::move(clock)),
      keep_(keep),
      age_(store, clock_, keep / kGapsPerKeep),
      remote_(std::move(remote)),
      cache_statistics_(store),
      builds_(LoadBuilds(store)) {
  for (const auto& [id, build] : builds_) age_.AdvanceTo(build.ended_age);
  for (auto& [id, build] : builds_) {
    if (build.ended == WallTime())
      LogInfo("build resumed", {{"build", id}, {"team", build.share.team}});
    build.tuning.settled = !build.tuning.setting.empty();
    build.tuning.settled ? StartWaiting(build) : ChooseTuning(build);
    NoteIfEnded(build);
  }
  TakeOutcomes();
}

Builds::~Builds() { SaveAge(); }

void Builds::SaveAge() {
  age_saved_ = age_.now();
  if (std::ranges::any_of(builds_, [](const auto& each) { return each.second.committed; }))
    age_.Save();
}

WallTime Builds::ExpiryOf(const Build& build) const {
  if (build.ended == WallTime()) return {};
  const WallTime by_age = clock_() + (build.ended_age + keep_ - age_.now());
  return std::chrono::abs(by_age - build.ended - keep_) < kAgeResolution ? build.ended + keep_
                                                                         : by_age;
}

Build* Builds::Find(const std::string& id) {
  const auto found = builds_.find(id);
  return found == builds_.end() ? nullptr : &found->second;
}

Build& Builds::Open(Build build) {
  build.created = clock_();
  LogInfo("build opened", {{"build", build.id},
                           {"team", build.share.team},
                           {"by", build.by},
                           {"models", int64_t{build.size}},
                           {"priority", protocol::NameOf(build.share.priority)}});
  const std::string id = build.id;
  if (build.kept) holds_.Open(id, true);
  Build& opened = builds_.emplace(id, std::move(build)).first->second;
  if (RemoteOf(opened)) RemoteOf(opened)->ForgetPresent();
  ChooseTuning(opened);
  return opened;
}

// If there is a remote cache, the build's models wait until it has answered with its records.
void Builds::ChooseTuning(Build& build) {
  const std::optional<Digest> key = tuning_.RemoteKeyFor(build);
  if (!key || !RemoteOf(build)) return StartWithTuning(build);
  RemoteOf(build)->LookUp(*key, [this, id = build.id, key = *key](const auto& found) {
    Build* waiting = Find(id);
    if (waiting == nullptr || waiting->tuning.settled) return;
    tuning_.Exchange(*waiting, key, found, *RemoteOf(*waiting));
    StartWithTuning(*waiting);
  });
}

void Builds::StartWithTuning(Build& build) {
  const std::string before = build.tuning.setting;
  tuning_.Settle(build);
  build.record_unsaved |= build.committed && build.tuning.setting != before;
  StartWaiting(build);
}

void Builds::StartWaiting(Build& build) {
  for (const auto& [index, model] : build.models) {
    if (model.state == State::kRunning) Start(build, index);
  }
}

std::string Builds::ReadJob(const ModelId& id) {
  const Build& build = builds_.at(id.build);
  const BuildModel& model = build.models.at(id.index);
  std::optional<std::string> job =
      build.kept ? store_.Get(protocol::UploadKey(build.share.team, *model.job)) : model.job_bytes;
  Require(job && !job->empty(), "the store has lost the model; submit it again");
  return std::move(*job);
}

void Builds::Start(Build& build, uint32_t index) {
  BuildModel& model = build.models.at(index);
  build.SetState(model, State::kRunning);
  build.stalled.erase(index);
  build.loading.erase(index);
  if (build.cancelled) return End(build, index, {InvalidInput("the build was cancelled")});
  if (!model.job)
    return End(build, index, {InvalidInput("it could not be read when it was submitted")});
  build.ended = {};
  if (!build.tuning.settled) return;
  if (!build.tuning.set) tuning_.Settle(build);
  if (build.tuning.error) return EndOrStall(build, index, {build.tuning.error});
  if (build.kept) {
    const Digest job = protocol::UploadKey(build.share.team, *model.job);
    if (!store_.Load({&job, 1})) {
      pipeline_.Stop({build.id, index});
      build.loading.insert(index);
      return;
    }
  }
  const ModelId id{build.id, index};
  pipeline_.Start(id, {build.share,
                       {build.compiler, model.target},
                       *model.job,
                       model.job_size,
                       model.afresh || build.audit,
                       [this, id] { return ReadJob(id); },
                       RemoteOf(build),
                       build.audit,
                       build.tuning.set});
}

void Builds::End(Build& build, uint32_t index, const ModelOutcome& outcome) {
  pipeline_.Stop({build.id, index});
  build.stalled.erase(index);
  build.loading.erase(index);
  RecordOutcome(build, index, outcome);
  if (!outcome.error) cache_statistics_.Count(build.share.team, outcome);
  if (outcome.error && !build.cancelled) {
    LogWarning(
        "model failed",
        {{"build", build.id},
         {"model", AsString(Parsed<schema::ModelLabel>(build.models.at(index).label)->getName())},
         {"error", outcome.error->what()}});
  }
  NoteIfEnded(build);
  TrySave(build);
  for (const std::string& watcher : std::exchange(build.watchers, {}))
    send_(watcher, protocol::Notification());
}

// A kept build has no client to retry it, so after a transient error its model stalls until the
// store recovers.
void Builds::EndOrStall(Build& build, uint32_t index, const ModelOutcome& outcome) {
  if (outcome.error && outcome.error->is_wait()) {
    build.loading.insert(index);
    return;
  }
  if (!build.kept || !outcome.error || outcome.error->kind() != ErrorKind::kTransient)
    return End(build, index, outcome);
  if (build.stalled.empty())
    LogWarning("build stalled", {{"build", build.id}, {"error", outcome.error->what()}});
  build.stalled.insert(index);
  build.store_failure = outcome.error->what();
}

void Builds::TakeOutcomes() {
  for (const auto& [id, outcome] : pipeline_.TakeOutcomes())
    EndOrStall(builds_.at(id.build), id.index, outcome);
}

// The bucket is asked in the order of the models, so the first that still waits ends a build's
// turn.
void Builds::ResumeLoading() {
  for (auto& [id, build] : builds_) {
    for (size_t before = SIZE_MAX; !build.loading.empty() && build.loading.size() < before;) {
      before = build.loading.size();
      Start(build, *build.loading.begin());
    }
  }
}

void Builds::NoteIfEnded(Build& build) {
  if (build.succeeded + build.failed < build.size || build.ended != WallTime() ||
      (build.kept && !build.committed))
    return;
  build.ended = clock_();
  build.ended_age = age_.now();
  build.record_unsaved = build.kept;
  if (build.kept) build.tuning.set = nullptr;
  LogInfo("build ended", {{"build", build.id},
                          {"succeeded", int64_t{build.succeeded}},
                          {"failed", int64_t{build.failed}}});
}

// These writes are not synced. A model whose result is lost in a power cut is built again.
void Builds::TrySave(Build& build) try {
  if (build.committed) SaveBuild(store_, build, Durability::kSurvivesTheProcess);
} catch (const Error& error) {
  build.store_failure = error.what();
}

void Builds::Commit(Build& build) {
  RequireComplete(build);
  if (build.committed) return;
  build.record_unsaved = true;
  SaveBuild(store_, build, Durability::kSurvivesTheMachine);
  build.committed = true;
  holds_.Keep(build.id);
  LogInfo("build accepted", {{"build", build.id}, {"team", build.share.team}});
  NoteIfEnded(build);
  TrySave(build);
}

void Builds::Cancel(Build& build) {
  if (build.ended != WallTime() && !build.cancelled) return;
  build.cancelled = true;
  LogInfo("build cancelled", {{"build", build.id}});
  for (const auto& [index, model] : build.models) {
    if (model.state == State::kRunning) Start(build, index);
  }
  build.record_unsaved = build.committed;
  if (build.committed) SaveBuild(store_, build, Durability::kSurvivesTheMachine);
}

void Builds::Forget(const std::string& id) {
  const auto found = builds_.find(id);
  const Build& build = found->second;
  if (build.committed) EraseBuild(store_, build);
  for (const auto& [index, model] : build.models) pipeline_.Stop({build.id, index});
  holds_.Close(build.id);
  LogInfo("build forgotten", {{"build", build.id}});
  if (!build.kept) Retire(std::move(found->second));
  builds_.erase(found);
}

// Moves a build to `past_`, without the data that the dashboard does not need.
void Builds::Retire(Build build) {
  if (build.ended == WallTime()) {
    build.cancelled = true;
    build.ended = clock_();
  }
  build.client.clear();
  build.own_remote = nullptr;
  build.audit = nullptr;
  build.tuning.set = nullptr;
  build.running_by_target.clear();
  for (auto& [index, model] : build.models) std::string().swap(model.job_bytes);
  past_.push_back(std::move(build));
  size_t models = 0;
  for (const Build& each : past_) models += each.models.size();
  for (; past_.size() > kMaxPastBuilds || models > kMaxPastModels; past_.pop_front())
    models -= past_.front().models.size();
}

void Builds::RebuildAfterRemoval(bool distrust) {
  for (auto& [id, build] : builds_) {
    for (const auto& [index, model] : build.models) {
      const bool lost =
          build.kept && model.state == State::kSucceeded && !store_.Find(*model.artifact);
      if (lost || (distrust && model.state == State::kRunning)) Start(build, index);
    }
  }
}

// Returns whether the build has expired, or its client has been gone for too long.
bool Builds::IsOver(Build& build, Scheduler::Time elapsed) {
  if (build.committed) return build.ended != WallTime() && age_.now() >= build.ended_age + keep_;
  build.client_absent = send_(build.client, protocol::Notification())
                            ? Scheduler::Time()
                            : build.client_absent + elapsed;
  return build.kept ? build.client_absent > kUploadTimeout : build.client_absent > kAttachedTimeout;
}

void Builds::Tick(Scheduler::Time elapsed) {
  age_.AdvanceTo(age_.now() + elapsed);
  if (age_.now() - age_saved_ >= kAgeResolution) SaveAge();
  const bool retry = (since_retry_ += elapsed) >= kRetryInterval;
  if (retry) since_retry_ = {};
  std::vector<std::string> over;
  for (auto& [id, build] : builds_) {
    if (IsOver(build, elapsed)) over.push_back(id);
  }
  for (const std::string& id : over) Forget(id);
  if (!retry) return;
  cache_statistics_.Save();
  for (auto& [id, build] : builds_) {
    TrySave(build);
    if (build.stalled.empty()) continue;
    if (store_.disk().Shortfall(0) > 0) throw store_.disk().FullError();
    store_.WriteRecords({}, Durability::kSurvivesTheProcess);
    for (const uint32_t index : std::set(build.stalled)) Start(build, index);
  }
}

std::vector<Digest> Builds::InputsOf(const Build& build) {
  std::vector<Digest> keys;
  if (const std::optional<Digest> set = Digest::FromText(build.tuning.setting))
    keys.push_back(protocol::TuningSetKey(*set));
  for (const auto& [index, model] : build.models) {
    if (model.weights)
      keys.insert(keys.end(), {*model.weights, protocol::UploadKey(build.share.team, *model.job)});
  }
  return keys;
}

std::vector<Digest> Builds::Roots() const {
  std::vector<Digest> roots;
  for (const auto& [id, build] : builds_) {
    std::ranges::copy(InputsOf(build), std::back_inserter(roots));
    for (const auto& [index, model] : build.models) {
      if (model.artifact) roots.push_back(*model.artifact);
    }
  }
  return roots;
}

void Builds::AddNeeds(std::vector<Need>& needs) const {
  for (const auto& [id, build] : builds_) {
    for (const auto& [index, model] : build.models) {
      if (!model.weights) continue;
      const std::string loss = "the build " + id + " has lost its model " +
                               AsString(Parsed<schema::ModelLabel>(model.label)->getName()) +
                               "; submit it again";
      needs.emplace_back(build.share.team, loss, *model.weights);
      needs.emplace_back(build.share.team, loss, protocol::UploadKey(build.share.team, *model.job));
    }
  }
}

}  // namespace kiln::coordinator
