#include "coordinator/builds/trial_service.h"

#include <algorithm>

#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

constexpr std::chrono::seconds kClientTimeout(30);
constexpr int64_t kMaxTrialsPerTeam = 256;

}  // namespace

TrialService::Trial TrialService::TrialFor(const Uploads::Source& source,
                                           schema::TrialRequest::Reader request) {
  const std::string& team = source.team;
  if (std::ranges::count(trials_, team, [](const auto& entry) {
        return entry.second.share.team;
      }) >= kMaxTrialsPerTeam)
    throw Transient("the team is at the limit of ", kMaxTrialsPerTeam, " checks at once");
  const schema::TrialJob::Reader job = request.getJob();
  Trial trial{{team, schema::Priority::HIGH},
              protocol::ManifestKey(team, AsString(request.getCompiler()),
                                    Digest::FromBytes(AsView(job.getManifest())))};
  store_.RequireLoaded({&trial.manifest, 1});
  size_t count = 0;
  const auto add = [&](capnp::List<capnp::Data>::Reader digests) {
    Require((count += digests.size() + 1) <= 2 * protocol::kMaxChunksPerModel,
            "a model is past the limit of ", protocol::kMaxChunksPerModel, " chunks");
    for (const auto digest : digests) trial.chunks.insert(uploads_.HoldChunk(source, digest));
  };
  add(job.getTrial());
  for (const auto weight : job.getWeights().getWeights()) add(weight.getChunks());
  Require(job.totalSize().wordCount * sizeof(capnp::word) <= protocol::kMaxPayloadBytes / 2,
          "the list of its weights is too long");
  trial.job = CanonicalBytes(job);
  store_.Find(trial.manifest);  // A collection that is under way must keep it.
  holds_.Keep(source.holder);
  return trial;
}

void TrialService::Handle(const Caller& caller, Call& call, schema::TrialRequest::Reader request,
                          schema::FromCoordinator::Builder answer) {
  const Requirements requirements{
      protocol::PlainName(AsString(request.getCompiler()), "a compiler"),
      protocol::PlainName(AsString(request.getTarget()), "a target"), caller.team};
  const Digest key = DigestOf(Cat("trial ", caller.team, " ", request.getId()));
  if (const auto found = trials_.find(key); found != trials_.end() && found->second.outcome) {
    const protocol::Outcome outcome = std::move(*found->second.outcome);
    trials_.erase(found);
    if (const auto* error = std::get_if<Error>(&outcome))
      return protocol::WriteFailure(*error, answer.initFailure());
    return answer.setChunk(AsData(std::get<std::string>(outcome)));
  }
  // While no worker can run a trial, polls do not renew it. So it times out, and the next poll is
  // refused.
  const bool possible = scheduler_.HasWorkerFor(requirements);
  if (!possible && !trials_.contains(key)) {
    if (scheduler_.expects_workers()) throw MustWait("workers are still finding the leader");
    return protocol::WriteFailure(
        Unsupported("no worker that the team ", caller.team, " trusts runs ", requirements.target,
                    " with this compiler"),
        answer.initFailure());
  }
  if (!possible || !request.hasJob()) return;
  if (!trials_.contains(key)) {
    const Trial& trial =
        trials_.emplace(key, TrialFor(registry_.SourceOf(caller, call), request)).first->second;
    scheduler_.Want({key, schema::JobKind::TRIAL, requirements}, trial.share);
  }
  trials_.at(key).peer = call.peer().name;
  trials_.at(key).asked = scheduler_.now();
}

std::string TrialService::BeginTry(const Digest& key) {
  const Trial& trial = trials_.at(key);
  const std::optional<std::string> manifest = store_.Get(trial.manifest);
  if (!manifest) throw Unsupported("the store no longer has the model");
  const Parsed<schema::TrialJob> asked(trial.job);
  Draft<schema::TrialJob> job;
  job->setManifest(AsData(*manifest));
  job->setWeights(asked->getWeights());
  job->setTrial(asked->getTrial());
  return job.Bytes();
}

const std::string& TrialService::TeamOf(const Caller& caller, uint64_t lease,
                                        const std::vector<capnp::Data::Reader>& chunks) const {
  for (const auto& [name, worker] : scheduler_.workers()) {
    if (!worker.lease || worker.lease->number != lease || worker.info.supplier != caller.name ||
        !trials_.contains(worker.lease->key))
      continue;
    const Trial& trial = trials_.at(worker.lease->key);
    if (std::ranges::all_of(chunks, [&](capnp::Data::Reader chunk) {
          return trial.chunks.contains(KeyOfUpload(trial.share.team, chunk));
        }))
      return trial.share.team;
  }
  throw Transient("that worker holds no trial with that chunk");
}

void TrialService::ReadChunk(const Caller& caller, Call& call,
                             schema::ToCoordinator::ReadChunk::Reader request) {
  downloads_.Serve(call, TeamOf(caller, request.getLease(), {request.getChunk()}),
                   request.getChunk());
}

void TrialService::LocateChunks(const Caller& caller, Call& call,
                                schema::ToCoordinator::LocateChunks::Reader request) {
  RequireOneBucketRequest(request.getChunks().size());
  downloads_.Locate(call, TeamOf(caller, request.getLease(), ToVector(request.getChunks())),
                    request.getChunks());
}

void TrialService::EndTry(const Scheduler::Tried& tried) {
  if (!tried.last || !trials_.contains(tried.key)) return;
  Trial& trial = trials_.at(tried.key);
  trial.outcome = tried.outcome;
  send_(trial.peer, protocol::Notification());
}

void TrialService::Tick() {
  std::erase_if(trials_, [&](const auto& entry) {
    const auto& [key, trial] = entry;
    if (scheduler_.now() - trial.asked <= kClientTimeout) return false;
    scheduler_.Withdraw(key, trial.share);
    return true;
  });
}

void TrialService::AddRoots(std::vector<Digest>& roots) const {
  for (const auto& [key, trial] : trials_) {
    roots.push_back(trial.manifest);
    roots.insert(roots.end(), trial.chunks.begin(), trial.chunks.end());
  }
}

}  // namespace kiln::coordinator
