#include "coordinator/builds/build.h"

#include "base/log.h"
#include "protocol/schema/store.capnp.h"

namespace kiln::coordinator {
namespace {

using artifacts::Store;

using State = BuildModel::State;

constexpr const char* kBuildRecords = "build/";
constexpr size_t kResultBytesAtOnce = size_t{8} << 20;
constexpr size_t kLongestMessage = size_t{64} << 10;

std::string ResultRecord(const Build& build, uint32_t index) {
  return Cat("result/", build.id, "/", index);
}

std::optional<Digest> DigestIn(capnp::Data::Reader data) {
  return data.size() == 0 ? std::nullopt : std::optional(Digest::FromBytes(AsView(data)));
}

std::string RecordOf(const Build& build) {
  Draft<schema::BuildRecord> record;
  record->setTeam(build.share.team);
  WriteSettings(build, record->initSettings());
  record->setCreated(build.created.count());
  record->setEnded(build.ended.count());
  record->setEndedAge(build.ended_age.count());
  record->setBy(build.by);
  record->setCancelled(build.cancelled);
  auto models = record->initModels(build.size);
  for (const auto& [index, model] : build.models) {
    models[index].setLabel(*Parsed<schema::ModelLabel>(model.label));
    if (model.job) models[index].setJob(AsData(model.job->view()));
    models[index].setJobSize(model.job_size);
    if (model.weights) models[index].setWeights(AsData(model.weights->view()));
  }
  return record.Bytes();
}

Build BuildFrom(std::string_view id, schema::BuildRecord::Reader record) {
  Build build{.id = std::string(id),
              .share = {AsString(record.getTeam())},
              .created = WallTime(record.getCreated()),
              .ended = WallTime(record.getEnded()),
              .ended_age = WallTime(record.getEndedAge()),
              .by = AsString(record.getBy()),
              .committed = true,
              .cancelled = record.getCancelled()};
  ReadSettings(record.getSettings(), build);
  for (uint32_t index = 0; const auto model : record.getModels()) {
    build.AddModel(index++, {.label = CanonicalBytes(model.getLabel()),
                             .target = AsString(model.getLabel().getTarget()),
                             .job = DigestIn(model.getJob()),
                             .job_size = model.getJobSize(),
                             .weights = DigestIn(model.getWeights())});
  }
  return build;
}

void LoadResult(Store& store, Build& build, uint32_t index) try {
  const std::optional<std::string> bytes = ResultOf(store, build, index);
  if (!bytes) return;
  const Parsed<schema::ModelResult> result(*bytes);
  BuildModel& model = build.models.at(index);
  model.artifact = DigestIn(result->getArtifact());
  build.SetState(model, result->hasFailure() ? State::kFailed : State::kSucceeded);
  build.finished.push_back(index);
} catch (...) {
  LogWarning("result damaged", {{"build", build.id}, {"error", CurrentError().what()}});
}

}  // namespace

void Build::SetState(BuildModel& model, State state) {
  const auto count = [&]() -> uint32_t& {
    if (model.state == State::kRunning) return running_by_target[model.target];
    return model.state == State::kFailed ? failed : succeeded;
  };
  --count();
  model.state = state;
  ++count();
}

BuildModel& Build::AddModel(uint32_t index, BuildModel model) {
  ++running_by_target[model.target];
  job_bytes_held += model.job_bytes.size();
  return models.emplace(index, std::move(model)).first->second;
}

void RequireComplete(const Build& build) {
  Require(build.kept && build.models.size() == build.size, "the build is not complete");
}

void RecordOutcome(Build& build, uint32_t index, const ModelOutcome& outcome) {
  BuildModel& model = build.models.at(index);
  Draft<schema::ModelResult> result;
  result->setIndex(index);
  result->setLabel(*Parsed<schema::ModelLabel>(model.label));
  if (const std::optional<Error>& error = outcome.error)
    protocol::WriteFailure({error->kind(), std::string(error->what()).substr(0, kLongestMessage)},
                           result->initFailure());
  if (outcome.artifact) result->setArtifact(AsData(outcome.artifact->view()));
  result->setLog(outcome.log);
  auto kernels = result->initKernels(outcome.kernels.size());
  for (uint32_t i = 0; const auto& [key, use] : outcome.kernels) {
    kernels[i].setKey(AsData(key.view()));
    kernels[i].setAudit(use.audit);
    if (!use.supplier.empty()) kernels[i].setSupplier(use.supplier);
    kernels[i++].setCompiled(use.compiled);
  }
  auto spans = result->initSpans(outcome.spans.size());
  for (uint32_t i = 0; const Span& span : outcome.spans) {
    auto out = spans[i++];
    out.setKind(span.kind);
    out.setKey(AsData(span.key.view()));
    out.setWorker(span.worker);
    out.setStart(span.start.count());
    out.setDuration(span.duration.count());
    if (!span.failure.empty()) out.setFailure(span.failure.substr(0, kLongestMessage));
  }
  model.result = result.Bytes();
  model.artifact = outcome.artifact;
  build.SetState(model, outcome.error ? State::kFailed : State::kSucceeded);
  build.finished.push_back(index);
  if (build.kept) build.unsaved.insert(index);
}

std::optional<std::string> ResultOf(Store& store, const Build& build, uint32_t index) {
  const std::string& held = build.models.at(index).result;
  return held.empty() ? store.ReadRecord(ResultRecord(build, index)) : held;
}

void SaveBuild(Store& store, Build& build, artifacts::Durability durability) {
  while (build.record_unsaved || !build.unsaved.empty()) {
    artifacts::Batch batch;
    if (build.record_unsaved) batch.emplace_back(kBuildRecords + build.id, RecordOf(build));
    auto end = build.unsaved.begin();
    for (size_t bytes = 0; end != build.unsaved.end() && bytes < kResultBytesAtOnce; ++end) {
      bytes += build.models.at(*end).result.size();
      batch.emplace_back(ResultRecord(build, *end), build.models.at(*end).result);
    }
    store.WriteRecords(batch, durability);
    build.record_unsaved = false;
    for (auto index = build.unsaved.begin(); index != end; index = build.unsaved.erase(index))
      std::string().swap(build.models.at(*index).result);
    if (durability == artifacts::Durability::kSurvivesTheMachine) return;
  }
}

void EraseBuild(Store& store, const Build& build) {
  artifacts::Batch batch = {{kBuildRecords + build.id, std::nullopt}};
  for (const auto& [index, model] : build.models)
    batch.emplace_back(ResultRecord(build, index), std::nullopt);
  store.WriteRecords(batch);
}

std::map<std::string, Build> LoadBuilds(Store& store) {
  std::map<std::string, Build> builds;
  store.ForEachRecord(kBuildRecords, [&](std::string_view id, std::string_view record) {
    try {
      builds.emplace(id, BuildFrom(id, *Parsed<schema::BuildRecord>(record)));
    } catch (...) {
      LogWarning("build damaged", {{"build", std::string(id)}, {"error", CurrentError().what()}});
    }
  });
  for (auto& [id, build] : builds) {
    for (const auto& [index, model] : build.models) LoadResult(store, build, index);
  }
  return builds;
}

void WriteSettings(const Build& build, schema::BuildSettings::Builder out) {
  out.setCompiler(build.compiler);
  out.setPriority(build.share.priority);
  out.setSize(build.size);
  out.setKept(build.kept);
  out.setTuning(build.tuning.setting);
  if (build.audit) out.setAudit(build.audit->share());
}

void ReadSettings(schema::BuildSettings::Reader in, Build& build) {
  Require(in.getSize() > 0 && in.getSize() <= protocol::kMaxModelsPerBuild,
          "a build has from 1 to ", protocol::kMaxModelsPerBuild, " models, counting each target");
  Require(in.getPriority() <= schema::Priority::HIGH, "there is no such priority");
  build.compiler = protocol::PlainName(AsString(in.getCompiler()), "a compiler");
  build.share.priority = in.getPriority();
  build.size = in.getSize();
  build.kept = in.getKept();
  build.tuning.setting = AsString(in.getTuning());
  Require(in.getTuning().size() == 0 || build.tuning.setting == protocol::kNoTuning ||
              Digest::FromText(build.tuning.setting),
          "a set of tuning records is named by its digest");
  Require(in.getAudit() >= 0 && in.getAudit() <= 1, "an audit's share is from 0 to 1");
  if (in.getAudit() > 0) build.audit = std::make_shared<Audit>(in.getAudit());
}

}  // namespace kiln::coordinator
