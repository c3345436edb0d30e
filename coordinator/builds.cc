#include "coordinator/builds.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "artifacts/keys.h"
#include "protocol/jobs.capnp.h"
#include "protocol/message.h"
#include "protocol/steps.h"

namespace kiln {
namespace {

using Kind = schema::JobKind;

// The ONNX nodes of the first launch of a kernel.
std::string OriginOf(const std::string& plan_bytes, size_t kernel) {
  const Parsed<schema::Plan> plan(plan_bytes);
  std::string origin;
  ForEachLaunch(plan->getProgram().getSteps(), [&](schema::Launch::Reader launch) {
    if (origin.empty() && launch.getKernel() == kernel) origin = AsString(launch.getOrigin());
  });
  return origin;
}

}  // namespace

void Builds::Submit(const BuildId& id, const std::string& compiler, std::string plan_job) try {
  const auto [entry, is_new] = builds_.try_emplace(id, compiler, ManifestKey(compiler, plan_job));
  if (!is_new) return;
  Build& build = entry->second;
  build.diagnosed = Parsed<schema::PlanJob>(plan_job)->hasDiagnostics();
  if (const std::optional<Artifact> manifest =
          build.diagnosed ? std::nullopt : store_.Get(build.manifest_key)) {
    BuildProgress progress;
    for (const Digest& key : manifest->references) progress.done.push_back({key, false});
    listener_.Progressed(id, progress);
    return End(id, manifest->bytes);
  }
  const Digest key = PlanKey(compiler, plan_job);
  Await(id, {key, Kind::PLAN, compiler, std::move(plan_job)});
} catch (...) {
  End(id, CurrentError());
}

void Builds::Await(const BuildId& id, Job job) {
  builds_.at(id).awaited.insert(job.key);
  waiters_.try_emplace(job.key, job.kind).first->second.builds.push_back(id);
  scheduler_.Submit(std::move(job));
}

void Builds::Planned(const BuildId& id, const std::string& plan) {
  Build& build = builds_.at(id);
  build.plan = plan;
  const Parsed<schema::Plan> parsed(plan);
  BuildProgress progress{.log = AsString(parsed->getLog())};
  for (const auto job : parsed->getKernels()) {
    const Digest& key = build.kernel_keys.emplace_back(KernelKey(build.compiler, AsView(job)));
    if (std::optional<Artifact> kernel = waiters_.contains(key) ? std::nullopt : store_.Get(key)) {
      build.kernels[key] = std::move(kernel->bytes);
      progress.done.push_back({key, false});
    } else {
      Await(id, {key, Kind::COMPILE, build.compiler, std::string(AsView(job))});
    }
  }
  Advance(id, std::move(progress));
}

void Builds::Advance(const BuildId& id, BuildProgress progress) {
  const Build& build = builds_.at(id);
  progress.kernels_left = build.awaited.size();
  listener_.Progressed(id, progress);
  if (!build.awaited.empty()) return;
  Draft<schema::LinkJob> job;
  job->setPlan(AsData(build.plan));
  auto kernels = job->initKernels(build.kernel_keys.size());
  for (uint32_t i = 0; i < kernels.size(); ++i)
    kernels.set(i, AsData(build.kernels.at(build.kernel_keys[i])));
  Await(id, {build.manifest_key, Kind::LINK, build.compiler, job.Bytes()});
}

void Builds::JobDone(const Digest& key, const Outcome& outcome) {
  const auto waiters = waiters_.extract(key);
  if (waiters.empty()) return;
  for (bool first = true; const BuildId& id : waiters.mapped().builds) {
    try {
      Deliver(id, waiters.mapped().kind, key, outcome, std::exchange(first, false));
    } catch (...) {
      End(id, CurrentError());
    }
  }
}

void Builds::Deliver(const BuildId& id, Kind kind, const Digest& key, const Outcome& outcome,
                     bool first) {
  Build& build = builds_.at(id);
  build.awaited.erase(key);
  if (const auto* error = std::get_if<Error>(&outcome)) {
    const size_t kernel = std::ranges::find(build.kernel_keys, key) - build.kernel_keys.begin();
    return End(id, kind == Kind::COMPILE
                       ? error->In("the kernel for " + OriginOf(build.plan, kernel))
                       : *error);
  }
  const auto& bytes = std::get<std::string>(outcome);
  if (kind == Kind::PLAN) return Planned(id, bytes);
  if (kind == Kind::LINK) {
    if (first && !build.diagnosed)
      store_.Put(key, {.bytes = bytes, .references = build.kernel_keys});
    return End(id, outcome);
  }
  if (first) store_.Put(key, {.bytes = bytes});
  build.kernels[key] = bytes;
  Advance(id, {.done = {{key, first}}});
}

void Builds::End(const BuildId& id, const Outcome& outcome) {
  listener_.Ended(id, outcome);
  Forget(id);
}

void Builds::Forget(const BuildId& id) {
  const auto build = builds_.extract(id);
  if (build.empty()) return;
  for (const Digest& key : build.mapped().awaited) {
    std::vector<BuildId>& others = waiters_.at(key).builds;
    std::erase(others, id);
    if (!others.empty()) continue;
    waiters_.erase(key);
    scheduler_.Cancel(key);
  }
}

void Builds::ClientLost(const std::string& client) {
  for (auto build = builds_.lower_bound({client, 0});
       build != builds_.end() && build->first.client == client;) {
    Forget(BuildId((build++)->first));
  }
}

std::set<std::string> Builds::Clients() const {
  std::set<std::string> clients;
  for (const auto& [id, build] : builds_) clients.insert(id.client);
  return clients;
}

}  // namespace kiln
