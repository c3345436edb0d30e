#include "tools/client/delivery.h"

#include <algorithm>

#include "artifacts/atomic_file.h"
#include "protocol/outcome.h"
#include "protocol/steps.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

// Workers take a moment to join a coordinator that has just started.
constexpr std::chrono::seconds kObstacleGrace(3);

}  // namespace

std::optional<Error> ModelErrorOf(const std::function<void()>& work) try {
  work();
  return std::nullopt;
} catch (const UnknownBuild&) {
  throw;
} catch (const Error& error) {
  if (error.kind() == ErrorKind::kTransient) throw;
  return error;
} catch (const std::exception&) {
  return CurrentError();
} catch (const kj::Exception&) {
  return CurrentError();
}

Delivery::Delivery(Farm& farm, BuildObserver& observer, std::vector<ModelResult> models)
    : farm_(farm),
      observer_(observer),
      report_{std::move(models)},
      delivered_(report_.models.size()) {}

bool Delivery::Take(const std::string& build, schema::ModelResult::Reader result,
                    const std::filesystem::path& bundle, const Writer& write) {
  const uint32_t index = result.getIndex();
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
    const Parsed<schema::Manifest> manifest(artifact);
    if (!bundle.empty()) taken.bundle_digest = write(*manifest, fetched.getWeights()).Hex();
    taken.bundle = bundle;
    ForEachLaunch(manifest->getBundle().getProgram().getSteps(),
                  [&](schema::Launch::Reader) { ++taken.groups; });
  });
  for (const auto kernel : result.getKernels())
    kernels_[Digest::FromBytes(AsView(kernel.getKey()))] |= kernel.getCompiled();
  report_.trace.Add(result);
  if (rebuilt) return false;
  if (result.getLog().size() > 0) observer_.Logged(taken, AsString(result.getLog()));
  if (result.hasFailure()) error = ReadFailure(result.getFailure());
  if (error) taken.error = error->In(taken.source);
  Finish(index);
  return true;
}

void Delivery::Fail(uint32_t index, const Error& error) {
  model(index).error = error.In(model(index).source);
  Finish(index);
}

void Delivery::FailTheRest(const Error& error) {
  for (uint32_t index = 0; index < delivered_.size(); ++index) {
    if (Has(index)) continue;
    model(index).error = error;
    Finish(index);
  }
}

void Delivery::Finish(uint32_t index) {
  delivered_.at(index) = true;
  ++count_;
  observer_.Finished(model(index));
}

void Delivery::NoteStatus(schema::BuildStatus::Reader status) {
  // The kernels are those of the models under way, which count as one model between them.
  const auto done = static_cast<double>(status.getKernelsDone());
  const double part = done / (done + static_cast<double>(status.getKernelsLeft()) + 1);
  fraction_ = std::max(fraction_, std::min(1.0, (static_cast<double>(count_) + part) /
                                                    static_cast<double>(delivered_.size())));
  observer_.Progressed(fraction_, count_, delivered_.size());

  if (const std::string obstacle = AsString(status.getObstacle()); obstacle != obstacle_) {
    obstacle_ = obstacle;
    obstacle_due_ = Clock::now() + kObstacleGrace;
  } else if (!obstacle.empty() && obstacle_due_ && Clock::now() >= *obstacle_due_) {
    observer_.Obstructed(obstacle);
    obstacle_due_.reset();
  }
}

Report Delivery::TakeReport() {
  report_.distinct_kernels = std::ssize(kernels_);
  for (const auto& [key, compiled] : kernels_) report_.compiled_kernels += compiled ? 1 : 0;
  return std::move(report_);
}

}  // namespace kiln
