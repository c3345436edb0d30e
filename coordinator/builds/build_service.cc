#include "coordinator/builds/build_service.h"

#include <algorithm>

#include "protocol/schema/jobs.capnp.h"

namespace kiln::coordinator {
namespace {

using protocol::kMaxLabelBytes;
using protocol::Peer;
using protocol::PlainName;

using Request = schema::BuildRequest;
using State = BuildModel::State;

constexpr int64_t kMaxBuildsPerTeam = 10'000;
constexpr uint64_t kMaxJobBytesHeld = 2 * protocol::kMaxMessageBytes;
constexpr size_t kProgressBytes = size_t{4} << 20;
constexpr size_t kEndedBuildsShown = 200;

bool MaySee(const Caller& caller, const Build& build) {
  return caller.all_teams || build.share.team == caller.team;
}

// Returns whether anyone may be waiting for the build: the client that opened it or, for a kept
// build that has not ended, one that may connect later.
bool IsAwaited(const Build& build) {
  return build.kept ? build.ended == WallTime() : !build.client.empty();
}

bool TakesUploads(const Build& build) { return build.kept && !build.committed; }
Uploads::Source SourceOf(const Build& build) { return {build.share.team, build.id}; }

// Returns false if the model has been added already. Throws if the index is out of range.
bool IsNew(const Build& build, uint32_t index) {
  Require(index < build.size, "the build has only ", build.size, " models");
  return !build.models.contains(index);
}

// The bundle's name is checked because `kiln wait` uses it as a path to write to.
BuildModel ModelLabelled(schema::ModelLabel::Reader label, bool kept) {
  Require(label.totalSize().wordCount * sizeof(capnp::word) <= kMaxLabelBytes,
          "a model's names are past the limit of ", kMaxLabelBytes >> 10, " KiB");
  Require(!kept || protocol::IsPlainRelativePath(AsString(label.getBundle())),
          "a bundle's name must be a plain relative path");
  return {CanonicalBytes(label), PlainName(AsString(label.getTarget()), "a target")};
}

// Writes as many labels as fit, from `first` on. A model that has not been added yet gets an empty
// label.
void WriteLabels(const Build& build, uint32_t first, schema::FromCoordinator::Builder answer) {
  auto labels = answer.initLabels(
      std::min<size_t>(build.size - std::min(first, build.size), kProgressBytes / kMaxLabelBytes));
  for (uint32_t i = 0; i < labels.size(); ++i) {
    if (build.models.contains(first + i))
      labels.setWithCaveats(i, *Parsed<schema::ModelLabel>(build.models.at(first + i).label));
  }
}

}  // namespace

Build& BuildService::BuildNamed(const Caller& caller, const std::string& id) {
  Build* build = builds_.Find(id);
  if (build == nullptr || !MaySee(caller, *build)) throw protocol::UnknownBuild(id);
  return *build;
}

void BuildService::Handle(const Caller& caller, Call& call, Request::Reader request,
                          Answer answer) {
  const Peer& peer = call.peer();
  const std::string id = PlainName(AsString(request.getId()), "a build");
  if (request.isOpen() && builds_.Find(id) == nullptr) Open(caller, peer, id, request.getOpen());
  Build& build = BuildNamed(caller, id);
  // A handler that runs later must look the build up again, because it may be gone by then.
  switch (request.which()) {
    case Request::OPEN:
      return;
    case Request::MISSING:
      if (TakesUploads(build)) holds_.Open(id, true);
      return uploads_.AnswerMissing(call, SourceOf(build), request.getMissing(),
                                    request.getSizes());
    case Request::UPLOAD:
    case Request::UPLOADS:
      Require(TakesUploads(build), "the build takes no uploads");
      return uploads_.TakeChunks(call, SourceOf(build), ChunksOf(request));
    case Request::ADD:
      if (!build.kept) return Add(build, request.getAdd());
      if (!IsNew(build, request.getAdd().getIndex())) return;
      return uploads_.WithRoom(
          call, SourceOf(build), request.totalSize().wordCount * sizeof(capnp::word),
          [=, this](Answer) { Add(BuildNamed(caller, id), request.getAdd()); });
    case Request::AGAIN:
      return Again(caller, build, request.getAgain());
    case Request::COMMIT:
      RequireComplete(build);
      return uploads_.WhenDurable(call, Builds::InputsOf(build),
                                  [=, this](Answer) { builds_.Commit(BuildNamed(caller, id)); });
    case Request::CANCEL:
      return builds_.Cancel(build);
    case Request::FORGET:
      return builds_.Forget(id);
    case Request::WATCH:
      Watch(build, request.getWatch(), answer.initProgress());
      if (build.ended == WallTime()) build.watchers.insert(peer.name);
      return;
    case Request::FETCH:
      return Fetch(build, request.getFetch(), answer.initFetched());
    case Request::LABELS:
      return WriteLabels(build, request.getLabels(), answer);
    case Request::TUNING:
      return answer.setChunk(AsData(builds_.NameTuning(build, request.getKeptTuning()).view()));
    case Request::DOWNLOAD:
      return downloads_.Serve(call, build.share.team, request.getDownload());
    case Request::DOWNLOADS:
      return downloads_.Serve(call, build.share.team, request.getDownloads());
    case Request::BUCKET:
      if (request.getBucket().isLocate())
        return downloads_.Locate(call, build.share.team, request.getBucket().getLocate());
      Require(TakesUploads(build), "the build takes no uploads");
      return offers_.Handle(call, SourceOf(build), request.getBucket(), answer);
  }
  throw Unsupported("this coordinator does not know that request");
}

void BuildService::WriteProgress(const Caller& caller, const std::string& id,
                                 Request::Watch::Reader watch, schema::Progress::Builder out) {
  for (Build& build : builds_.past()) {
    if (build.id == id && MaySee(caller, build)) return Watch(build, watch, out);
  }
  Watch(BuildNamed(caller, id), watch, out);
}

void BuildService::Open(const Caller& caller, const Peer& peer, const std::string& id,
                        schema::BuildSettings::Reader settings) {
  if (std::ranges::count(builds_.all(), caller.team, [](const auto& entry) {
        return entry.second.share.team;
      }) >= kMaxBuildsPerTeam)
    throw Transient("the team is at the limit of ", kMaxBuildsPerTeam,
                    " builds; drop some with kiln cancel --forget");
  Build build{.id = id, .share = {caller.team}, .client = peer.name};
  build.by = caller.user.empty() ? caller.name : Cat(caller.name, " (", caller.user, ")");
  ReadSettings(settings, build);
  if (settings.hasRemote()) {
    // Entries from the cache go into the store that all teams share, so only a local peer may
    // choose which cache to trust.
    Require(peer.proof == Peer::Proof::kFolder && !build.kept,
            "a farm's remote cache is chosen with kiln coordinator --remote-cache");
    build.own_remote = std::make_shared<RemoteTier>(settings.getRemote(), mailbox_);
  }
  builds_.Open(std::move(build));
}

Digest BuildService::UploadWeightList(const Build& build, schema::WeightList::Reader list) {
  std::vector<Digest> chunks;
  for (const auto weight : list.getWeights()) {
    for (const auto digest : weight.getChunks()) {
      Require(chunks.size() < protocol::kMaxChunksPerModel, "a model is past the limit of ",
              protocol::kMaxChunksPerModel, " chunks");
      chunks.push_back(uploads_.HoldChunk(SourceOf(build), digest));
    }
  }
  Require(list.totalSize().wordCount * sizeof(capnp::word) <= protocol::kMaxPayloadBytes / 2,
          "the list of its weights is too long");
  return uploads_.Add(SourceOf(build), CanonicalBytes(list), std::move(chunks));
}

void BuildService::Add(Build& build, Request::Add::Reader add) {
  if (!IsNew(build, add.getIndex())) return;
  BuildModel model = ModelLabelled(add.getLabel(), build.kept);
  if (add.isFailure()) {
    const Error error = protocol::ReadFailure(add.getFailure());
    build.AddModel(add.getIndex(), std::move(model));
    return builds_.End(build, add.getIndex(), {error});
  }
  const std::string_view job = AsView(add.getJob());
  model.job = DigestOf(job);
  model.job_size = job.size();
  model.afresh = Parsed<schema::PlanJob>(job)->hasDiagnostics();
  if (build.kept) {
    Require(!model.afresh, "a kept build prints no diagnostics");
    model.weights = UploadWeightList(build, add.getWeights());
    uploads_.Add(SourceOf(build), job);
  } else {
    Require(build.job_bytes_held + job.size() <= kMaxJobBytesHeld,
            "the build's graphs in flight are past the limit of ", kMaxJobBytesHeld >> 20, " MiB");
    model.job_bytes = job;
  }
  build.AddModel(add.getIndex(), std::move(model));
  builds_.Start(build, add.getIndex());
}

void BuildService::Again(const Caller& caller, Build& build, Request::Again::Reader again) {
  if (!IsNew(build, again.getIndex())) return;
  const Build& old = BuildNamed(caller, PlainName(AsString(again.getBuild()), "a build"));
  Require(old.committed && build.kept,
          "the farm has not kept the models of that build; name the files too");
  Require(old.share.team == build.share.team, "that build is of the team ", old.share.team,
          "; give it with --team");
  Require(old.models.contains(again.getModel()), "that build has no such model");
  const BuildModel& model = old.models.at(again.getModel());
  build.AddModel(again.getIndex(), {.label = model.label,
                                    .target = model.target,
                                    .job = model.job,
                                    .job_size = model.job_size,
                                    .weights = model.weights});
  if (model.job) return builds_.Start(build, again.getIndex());
  builds_.End(
      build, again.getIndex(),
      {InvalidInput(
          "it could not be read when it was first submitted; name its file to submit it again")});
}

void BuildService::Watch(Build& build, Request::Watch::Reader watch,
                         schema::Progress::Builder out) {
  uint64_t cursor = watch.getEpoch() == build.epoch ? watch.getCursor() : 0;
  std::vector<std::string> results;
  for (size_t bytes = 0; cursor < build.finished.size() && bytes < kProgressBytes; ++cursor) {
    const uint32_t index = build.finished[cursor];
    if (build.models.at(index).state == State::kRunning) continue;
    if (std::optional<std::string> result = ResultOf(store_, build, index)) {
      bytes += results.emplace_back(std::move(*result)).size();
    } else {
      builds_.Start(build, index);
    }
  }
  auto list = out.initResults(results.size());
  for (uint32_t i = 0; i < list.size(); ++i)
    list.setWithCaveats(i, *Parsed<schema::ModelResult>(results[i]));
  out.setEpoch(build.epoch);
  out.setCursor(cursor);
  out.setMore(cursor < build.finished.size());
  WriteStatus(build, out.initStatus());
}

void BuildService::Fetch(Build& build, uint32_t index,
                         schema::FromCoordinator::Fetched::Builder out) {
  Require(build.models.contains(index), "the build has no such model");
  BuildModel& model = build.models.at(index);
  if (model.state == State::kRunning) return;
  if (model.artifact && model.weights)
    store_.RequireLoaded(std::array{*model.artifact, *model.weights});
  const std::optional<std::string> artifact =
      model.artifact ? store_.Get(*model.artifact) : std::nullopt;
  if (!artifact && model.state == State::kSucceeded) return builds_.Start(build, index);
  if (artifact) {
    out.setArtifact(AsData(*artifact));
    out.setKey(AsData(model.artifact->view()));
  }
  if (model.weights && model.state == State::kSucceeded)
    out.setWeights(*Parsed<schema::WeightList>(uploads_.Get(*model.weights)));
  build.job_bytes_held -= model.job_bytes.size();
  std::string().swap(model.job_bytes);
}

std::string BuildService::ObstacleOf(const Build& build) const {
  if (!build.stalled.empty()) return build.store_failure;
  if ((!build.loading.empty() || pipeline_.IsLoading(build.id)) && !bucket_.outage().empty())
    return bucket_.outage();
  for (const auto& [target, running] : build.running_by_target) {
    if (running == 0 || scheduler_.HasWorkerFor({build.compiler, target})) continue;
    std::set<std::string> compilers;
    for (const auto& [name, worker] : scheduler_.workers())
      compilers.insert(worker.info.capabilities.compiler);
    return Cat(
        "no worker has the compiler ", build.compiler, " with the target ", target,
        compilers.empty() ? "; the farm has no workers" : "; the workers have " + Join(compilers));
  }
  return "";
}

void BuildService::Tick() {
  served_.clear();
  for (const auto& [name, worker] : scheduler_.workers()) {
    if (worker.lease) pipeline_.AddBuildsThatAwait(worker.lease->key, served_);
  }
}

std::string BuildService::WaitOf(const Build& build) const {
  if (build.ended != WallTime() || served_.contains(build.id)) return "";
  if (build.models.size() == build.succeeded + build.failed)
    return "its client has not sent all its models";
  if (!build.tuning.settled) return "the remote cache has not sent its tuning records";
  if (scheduler_.waiting() > 0 && scheduler_.running() > 0)
    return "the workers that can take its jobs are busy with other work";
  return "";
}

void BuildService::WriteStatus(const Build& build, schema::BuildStatus::Builder out) const {
  using Stage = schema::BuildStatus::State;
  out.setId(build.id);
  out.setTeam(build.share.team);
  WriteSettings(build, out.initSettings());
  out.setState(build.kept && !build.committed ? Stage::UPLOADING : Stage::RUNNING);
  if (build.ended != WallTime()) out.setState(Stage::FINISHED);
  if (build.cancelled) out.setState(Stage::CANCELLED);
  out.setCreated(build.created.count());
  out.setEnded(build.ended.count());
  if (build.kept) out.setExpires(builds_.ExpiryOf(build).count());
  out.setSucceeded(build.succeeded);
  out.setFailed(build.failed);
  const Pipeline::KernelCounts kernels = pipeline_.KernelsOf(build.id);
  out.setKernelsDone(kernels.done);
  out.setKernelsLeft(kernels.left);
  out.setObstacle(ObstacleOf(build));
  if (out.getObstacle().size() == 0) out.setWaiting(WaitOf(build));
  out.setBy(build.by);
  if (const std::shared_ptr<RemoteTier>& remote = builds_.RemoteOf(build);
      remote && IsAwaited(build))
    out.setWarning(remote->TroubleSince(build.created));
  if (build.own_remote) out.setRemoteWrites(build.own_remote->writes_left());
}

void BuildService::WriteOverview(const Caller& caller, bool for_dashboard,
                                 schema::Overview::Builder out) const {
  std::vector<const Build*> visible;
  for (const auto& [id, build] : builds_.all()) {
    if (MaySee(caller, build)) visible.push_back(&build);
  }
  for (const Build& build : builds_.past()) {
    if (for_dashboard && MaySee(caller, build)) visible.push_back(&build);
  }
  std::ranges::stable_sort(visible, {}, &Build::created);
  if (for_dashboard && visible.size() > kEndedBuildsShown) {
    const WallTime oldest = visible[visible.size() - kEndedBuildsShown]->created;
    std::erase_if(visible, [&](const Build* build) {
      return build->created < oldest && build->ended != WallTime();
    });
  }
  auto builds = out.initBuilds(visible.size());
  for (uint32_t i = 0; i < builds.size(); ++i) WriteStatus(*visible[i], builds[i]);
}

}  // namespace kiln::coordinator
