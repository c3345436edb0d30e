#include "client/build/result_collector.h"

#include <algorithm>

#include "artifacts/bundle/universal.h"
#include "base/atomic_file.h"
#include "client/report/manifest_facts.h"
#include "compiler/loop/target.h"
#include "protocol/schema/outcome.h"

namespace kiln::client {
namespace {

using Clock = std::chrono::steady_clock;

// Workers take a moment to join a coordinator that has just started.
constexpr std::chrono::seconds kObstacleGrace(3);

}  // namespace

ModelResult ResultFor(const Request& request) {
  return {.name = request.name,
          .target = request.target,
          .source = request.source,
          .test = request.test};
}

std::optional<Error> ModelErrorOf(const std::function<void()>& work) try {
  work();
  return std::nullopt;
} catch (const protocol::UnknownBuild&) {
  throw;
} catch (const Error& error) {
  if (error.kind() == ErrorKind::kTransient) throw;
  return error;
} catch (const std::exception&) {
  return CurrentError();
} catch (const kj::Exception&) {
  return CurrentError();
}

ResultCollector::ResultCollector(Farm& farm, BuildObserver& observer,
                                 std::vector<ModelResult> models,
                                 std::vector<std::filesystem::path> bundles)
    : farm_(farm),
      observer_(observer),
      report_{std::move(models)},
      bundles_(std::move(bundles)),
      delivered_(report_.models.size()) {
  std::map<std::string, std::shared_ptr<std::vector<uint32_t>>> by_path;
  for (uint32_t index = 0; index < bundles_.size(); ++index) {
    auto& group = by_path[bundles_[index]];
    if (!group || bundles_[index].empty()) group = std::make_shared<std::vector<uint32_t>>();
    groups_.emplace_back(group)->push_back(index);
  }
}

bool ResultCollector::Take(const std::string& build, schema::ModelResult::Reader result,
                           const Writer& write, const std::filesystem::path& dump) {
  const uint32_t index = result.getIndex();
  if (Has(index)) return true;
  const std::filesystem::path& bundle = bundles_[index];
  ModelResult& taken = model(index);
  bool rebuilt = false;
  std::optional<Error> error = ModelErrorOf([&] {
    const Farm::Answer answer =
        farm_.Ask(About(build, [&](auto request) { request.setFetch(index); }));
    const auto fetched = answer->getFetched();
    const std::string_view artifact =
        fetched.getKey() == result.getArtifact() ? AsView(fetched.getArtifact()) : "";
    if (result.hasFailure()) {
      if (artifact.empty() || bundle.empty()) return;
      const auto reproducer = std::filesystem::path(bundle).replace_extension(".repro");
      WriteFile(reproducer, artifact);
      taken.reproducer = reproducer;
      return;
    }
    rebuilt = artifact.empty();
    if (rebuilt) return;
    for (const auto listing :
         manifests_.try_emplace(index, artifact).first->second->getListings()) {
      if (!dump.empty())
        WriteFile(dump / std::filesystem::path(AsString(listing.getName())).filename(),
                  AsString(listing.getText()));
    }
    WriteIfComplete(index, fetched.getWeights(), write);
  });
  NoteKernels(result);
  for (const auto span : result.getSpans())
    taken.compile_seconds += std::chrono::duration<double>(WallTime(span.getDuration())).count();
  report_.trace.Add(result);
  if (rebuilt) return false;
  if (result.getLog().size() > 0) observer_.Logged(taken, AsString(result.getLog()));
  if (result.hasFailure()) error = protocol::ReadFailure(result.getFailure());
  if (error) Fail(index, *error);
  if (error || manifests_.contains(index)) return true;
  for (const uint32_t each : TargetsWith(index)) Finish(each);
  return true;
}

void ResultCollector::WriteIfComplete(uint32_t index, schema::WeightList::Reader weights,
                                      const Writer& write) {
  std::vector<uint32_t> group = TargetsWith(index);
  if (!std::ranges::all_of(group, [&](uint32_t each) { return manifests_.contains(each); })) return;
  std::optional<Written> written;
  if (group.size() > 1) {
    std::ranges::sort(group, {},
                      [&](uint32_t each) { return &compiler::TargetNamed(model(each).target); });
    std::vector<schema::Manifest::Reader> manifests;
    manifests.reserve(group.size());
    for (const uint32_t each : group) manifests.push_back(*manifests_.at(each));
    written = write(*Parsed<schema::Manifest>(artifacts::UniteManifests(manifests)), weights);
  } else if (!bundles_[index].empty()) {
    written = write(*manifests_.at(index), weights);
  }
  for (const uint32_t each : group) {
    ModelResult& result = model(each);
    result.bundle = bundles_[each];
    if (written) {
      if (written->bundle) result.bundle_digest = written->bundle->Hex();
      result.source_digest = written->source.Hex();
    }
    NoteManifest(*manifests_.extract(each).mapped(), result);
  }
}

void ResultCollector::Keep(uint32_t index, ModelResult earlier) {
  ModelResult& result = model(index);
  earlier.source = result.source;
  earlier.test = result.test;
  earlier.bundle = bundles_[index];
  result = std::move(earlier);
  for (const KernelFacts& kernel : result.kernels) {
    if (const std::optional<Digest> key = Digest::FromText(kernel.key)) kernels_.try_emplace(*key);
  }
  if (const std::optional<Digest> tuning = Digest::FromText(result.tuning))
    kept_tuning_.insert(*tuning);
  Finish(index);
}

void ResultCollector::NoteKernels(schema::ModelResult::Reader result) {
  using Audit = schema::ModelResult::Kernel::Audit;
  for (const auto kernel : result.getKernels()) {
    const Digest key = Digest::FromBytes(AsView(kernel.getKey()));
    kernels_[key] |= kernel.getCompiled();
    if (kernel.getAudit() == Audit::NONE || !audited_.insert(key).second) continue;
    ++report_.audited_kernels;
    if (kernel.getAudit() == Audit::DIFFERENT)
      report_.differing_kernels.push_back(
          {key.Hex(), model(result.getIndex()).name, AsString(kernel.getSupplier())});
  }
}

void ResultCollector::Fail(uint32_t index, const Error& error) {
  for (const uint32_t each : TargetsWith(index)) {
    if (Has(each)) continue;
    manifests_.erase(each);
    model(each).error = error.In(model(index).source);
    Finish(each);
  }
}

void ResultCollector::FailTheRest(const Error& error) {
  for (uint32_t index = 0; index < delivered_.size(); ++index) {
    if (Has(index)) continue;
    model(index).error = error;
    Finish(index);
  }
}

void ResultCollector::Finish(uint32_t index) {
  delivered_.at(index) = true;
  ++count_;
  observer_.Finished(model(index));
}

void ResultCollector::NoteStatus(schema::BuildStatus::Reader status) {
  fraction_ = std::max(fraction_, protocol::ProgressOf(status, count_));
  observer_.Progressed(fraction_, count_, delivered_.size());

  tuning_available_ = AsString(status.getSettings().getTuning());
  if (report_.warning.empty() && status.getWarning().size() > 0)
    observer_.Warned(report_.warning = AsString(status.getWarning()));
  if (const std::string obstacle = AsString(status.getObstacle()); obstacle != obstacle_) {
    obstacle_ = obstacle;
    obstacle_due_ = Clock::now() + kObstacleGrace;
  } else if (!obstacle.empty() && obstacle_due_ && Clock::now() >= *obstacle_due_) {
    observer_.Obstructed(obstacle);
    obstacle_due_.reset();
  }
}

bool ResultCollector::NameTuning(const std::string& build) {
  const auto is_tuned = [](const ModelResult& model) {
    return model.tuning != protocol::kNoTuning;
  };
  if (!complete() || report_.tuning != protocol::kNoTuning ||
      std::ranges::none_of(report_.models, is_tuned))
    return false;
  const Farm::Answer answer = farm_.Ask(About(build, [&](auto request) {
    request.setTuning();
    auto list = request.initKeptTuning(kept_tuning_.size());
    for (uint32_t i = 0; const Digest& digest : kept_tuning_) list.set(i++, AsData(digest.view()));
  }));
  report_.tuning = Digest::FromBytes(AsView(answer->getChunk())).Hex();
  return true;
}

Report ResultCollector::TakeReport() {
  for (ModelResult& model : report_.models) model.tuning_available = tuning_available_;
  report_.distinct_kernels = std::ssize(kernels_);
  for (const auto& [key, compiled] : kernels_) report_.compiled_kernels += compiled ? 1 : 0;
  return std::move(report_);
}

}  // namespace kiln::client
