#include "coordinator/builds/pipeline.h"

#include <algorithm>

#include "artifacts/store/purge.h"
#include "protocol/bundle/steps.h"
#include "protocol/schema/jobs.capnp.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

using artifacts::Entry;

using Kind = schema::JobKind;

constexpr int kMaxRounds = 4;

// Returns the ONNX nodes that the first launch of a kernel comes from.
std::string OriginOf(const std::string& plan_bytes, size_t kernel) {
  const Parsed<schema::Plan> plan(plan_bytes);
  std::string origin;
  protocol::ForEachLaunch(plan->getProgram().getSteps(), [&](schema::Launch::Reader launch) {
    if (origin.empty() && launch.getKernel() == kernel) origin = AsString(launch.getOrigin());
  });
  return origin;
}

Digest ManifestKeyOf(const ModelRequest& request) {
  return protocol::ManifestKey(
      request.share.team, request.requirements.compiler,
      request.tuning ? protocol::TunedJob(request.job, request.tuning->digest) : request.job);
}

}  // namespace

void Pipeline::Start(const ModelId& id, ModelRequest&& new_request) try {
  Stop(id);
  Task& task = tasks_.try_emplace(id, std::move(new_request)).first->second;
  const ModelRequest& request = task.request;
  if (const std::optional<Entry> manifest =
          request.afresh ? std::nullopt : store_.Find(ManifestKeyOf(request))) {
    for (const Digest& key : manifest->provenance.references) task.outcome.kernels[key] = {};
    if (request.tuning && !task.outcome.kernels.empty())
      task.outcome.kernels.erase(task.tuning_key.emplace(manifest->provenance.references.back()));
    task.outcome.saved = manifest->provenance.cost;
    return End(id, std::nullopt, ManifestKeyOf(request));
  }
  Await(id,
        {protocol::PlanKey(request.share.team, request.requirements.compiler, request.job),
         Kind::PLAN, request.requirements, request.job_size},
        [] { return ""; });
} catch (...) {
  End(id, CurrentError());
}

void Pipeline::Stop(const ModelId& id) {
  const auto task = tasks_.extract(id);
  if (task.empty()) return;
  planned_.erase(id);
  loading_.erase(id);
  for (const Digest& key : task.mapped().awaited) {
    scheduler_.Withdraw(key, task.mapped().request.share);
    const auto wanted = wanted_.find(key);
    std::erase(wanted->second.models, id);
    if (wanted->second.models.empty()) wanted_.erase(wanted);
  }
}

void Pipeline::End(const ModelId& id, std::optional<Error> error, std::optional<Digest> artifact) {
  if (!error) Publish(tasks_.at(id));
  ModelOutcome& outcome = outcomes_.emplace_back(id, std::move(tasks_.at(id).outcome)).second;
  outcome.error = std::move(error);
  outcome.artifact = artifact;
  for (const auto& [key, use] : outcome.kernels) {
    if (!use.compiled && use.audit == KernelUse::Verdict::NONE) outcome.saved += use.cost;
  }
  Stop(id);
}

// Offers the remote cache all of the model's kernels, not only the new ones, so that a warm store
// fills an empty cache too.
void Pipeline::Publish(const Task& task) {
  if (!task.request.remote) return;
  const auto offer = [&](const Digest& key) {
    if (!task.request.remote->Wants(key)) return;
    const std::optional<Entry> entry = store_.Find(key);
    try {
      if (std::optional<std::string> bytes = store_.Get(key); entry && bytes)
        task.request.remote->Offer(
            {key, std::move(*bytes), schema::Sharing::CODE, entry->provenance.cost});
    } catch (const Error& error) {
      // What has to come from the bucket first is offered by the next model that uses it.
      if (!error.is_wait()) throw;
    }
  };
  for (const auto& [key, use] : task.outcome.kernels) {
    if (use.audit == KernelUse::Verdict::DIFFERENT) task.request.remote->Distrust(key);
    offer(key);
  }
  if (task.tuning_key) offer(*task.tuning_key);
}

void Pipeline::Await(const ModelId& id, const Job& job, const std::function<std::string()>& input,
                     bool audit) {
  Task& task = tasks_.at(id);
  if (task.awaited.contains(job.key)) return;
  auto found = wanted_.find(job.key);
  if (found == wanted_.end()) {
    const bool ask = job.kind == Kind::COMPILE && !audit && task.request.remote;
    found =
        wanted_
            .emplace(job.key,
                     Wanted{job, input(), {}, clock_(), ask ? task.request.remote : nullptr, audit})
            .first;
    if (ask)
      task.request.remote->LookUp(
          job.key, [this, key = job.key](const auto& entry) { EndLookUp(key, entry); });
  }
  found->second.models.push_back(id);
  task.awaited.insert(job.key);
  if (!found->second.asking) scheduler_.Want(job, task.request.share);
}

void Pipeline::EndLookUp(const Digest& key, const std::optional<artifacts::SharedEntry>& entry) {
  const auto found = wanted_.find(key);
  if (found == wanted_.end() || !found->second.asking) return;
  if (entry) return Conclude(key, {entry->bytes, artifacts::kRemoteSupplier, entry->cost});
  found->second.asking = nullptr;
  for (const ModelId& id : found->second.models)
    scheduler_.Want(found->second.job, tasks_.at(id).request.share);
}

void Pipeline::TakePlan(const ModelId& id, std::shared_ptr<const std::string> plan) {
  Task& task = tasks_.at(id);
  task.plan = std::move(plan);
  if (task.request.tuning) {
    artifacts::TuningSet used;
    task.plan = std::make_shared<std::string>(task.request.tuning->set.ApplyTo(*task.plan, used));
    task.tuning_key = protocol::TuningSetKey(records_.Keep(used, task.request.share.team));
  }
  planned_.insert(id);
  Gather(id);
}

// Asks for the kernels of the plan that the store lacks, and links if there are none to wait for.
void Pipeline::Gather(const ModelId& id) {
  Task& task = tasks_.at(id);
  if (++task.rounds > kMaxRounds)
    throw Transient("the store keeps losing kernels; its disk may be failing");
  const Parsed<schema::Plan> plan(*task.plan);
  const auto costs = plan->getCosts();
  task.outcome.log = AsString(plan->getLog());
  task.kernel_keys.clear();
  for (const auto job : plan->getKernels()) {
    const uint32_t cost =
        task.kernel_keys.size() < costs.size() ? costs[task.kernel_keys.size()] : 0;
    const Digest& key = task.kernel_keys.emplace_back(
        protocol::KernelKey(task.request.requirements.compiler, AsView(job)));
    if (const std::optional<Entry> entry =
            wanted_.contains(key) ? std::nullopt : store_.Find(key)) {
      task.outcome.kernels.try_emplace(key, false, entry->provenance.cost);
    } else {
      Await(id, {key, Kind::COMPILE, task.request.requirements, cost},
            [&] { return std::string(AsView(job)); });
    }
  }
  if (task.awaited.empty()) Link(id);
}

// Compiles the chosen cache hits again. The model also waits for audits of its kernels that other
// models have started, so that it does not link a kernel that is about to be replaced.
void Pipeline::StartAudit(const ModelId& id) {
  Task& task = tasks_.at(id);
  const std::set<Digest> chosen = task.request.audit->Choose(task.kernel_keys);
  const Parsed<schema::Plan> plan(*task.plan);
  task.arrived.clear();
  for (uint32_t i = 0; i < task.kernel_keys.size(); ++i) {
    const Digest& key = task.kernel_keys[i];
    if (!chosen.contains(key) && !wanted_.contains(key)) continue;
    Await(
        id, {key, Kind::COMPILE, task.request.requirements},
        [&] { return std::string(AsView(plan->getKernels()[i])); }, true);
  }
}

void Pipeline::Link(const ModelId& id) {
  Task& task = tasks_.at(id);
  if (task.request.audit && !std::exchange(task.audited, true)) StartAudit(id);
  if (!task.awaited.empty()) return;
  if (!store_.Load(task.kernel_keys)) {
    loading_.insert(id);
    return;
  }
  const auto arrived = std::exchange(task.arrived, {});
  const Job job{ManifestKeyOf(task.request), Kind::LINK, task.request.requirements,
                task.kernel_keys.size()};
  Draft<schema::LinkJob> input;
  if (!wanted_.contains(job.key)) {
    input->setPlan(AsData(*task.plan));
    auto kernels = input->initKernels(task.kernel_keys.size());
    bool complete = true;
    for (uint32_t i = 0; i < kernels.size(); ++i) {
      const auto held = arrived.find(task.kernel_keys[i]);
      const std::optional<std::string> kernel =
          held == arrived.end() ? store_.Get(task.kernel_keys[i]) : *held->second;
      if (kernel) kernels.set(i, AsData(*kernel));
      complete &= kernel.has_value();
    }
    if (!complete) return Gather(id);
  }
  Await(id, job, [&] { return input.Bytes(); });
}

void Pipeline::ResumeLoading() {
  for (const ModelId& id : std::exchange(loading_, {})) {
    try {
      Link(id);
    } catch (...) {
      End(id, CurrentError());
    }
  }
}

bool Pipeline::IsLoading(const std::string& build) const {
  const auto first = loading_.lower_bound({build});
  return first != loading_.end() && first->build == build;
}

std::string Pipeline::BeginTry(const Digest& key) {
  Wanted& wanted = wanted_.at(key);
  wanted.started = clock_();
  return wanted.job.kind == Kind::PLAN ? tasks_.at(wanted.models[0]).request.read_job()
                                       : wanted.input;
}

KernelUse Pipeline::KeepKernel(const Task& task, const Wanted& wanted, const Made& made) {
  const auto& bytes = std::get<std::string>(made.outcome);
  KernelUse use{!wanted.asking, made.cost};
  if (const std::optional<Entry> old = wanted.audit ? store_.Find(wanted.job.key) : std::nullopt) {
    use.compiled = false;
    if (old->digest == DigestOf(bytes)) {
      use.audit = KernelUse::Verdict::SAME;
      return use;
    }
    use.audit = KernelUse::Verdict::DIFFERENT;
    use.supplier = Join(old->provenance.suppliers);
    // No model may find a manifest with the wrong kernel in it, so this is not done in slices.
    artifacts::Usage removed;
    artifacts::Purge(store_, wanted.job.key, removed).Finish();
  }
  store_.Put(wanted.job.key, bytes,
             {task.request.share.team, {}, {made.supplier}, schema::Sharing::CODE, made.cost});
  return use;
}

void Pipeline::KeepManifest(const Task& task, const Made& made) {
  artifacts::Provenance provenance{
      task.request.share.team, task.kernel_keys, {made.supplier, task.planner}};
  if (task.tuning_key) provenance.references.push_back(*task.tuning_key);
  for (const auto& [key, use] : task.outcome.kernels) provenance.cost += use.cost;
  for (const Span& span : task.outcome.spans) {
    if (span.kind != Kind::COMPILE && span.failure.empty()) provenance.cost += span.duration;
  }
  store_.Put(ManifestKeyOf(task.request), std::get<std::string>(made.outcome), provenance);
}

void Pipeline::EndTry(const Scheduler::Tried& tried) {
  const auto found = wanted_.find(tried.key);
  if (found == wanted_.end() || found->second.asking) return;
  const auto* error = std::get_if<Error>(&tried.outcome);
  const WallTime started = found->second.started + tried.began;
  const Span span{found->second.job.kind,
                  tried.key,
                  tried.label,
                  started,
                  tried.ended > tried.began ? tried.ended - tried.began : clock_() - started,
                  error != nullptr ? error->what() : ""};
  for (const ModelId& id : found->second.models) tasks_.at(id).outcome.spans.push_back(span);
  if (tried.last) Conclude(tried.key, {tried.outcome, tried.supplier, span.duration});
}

void Pipeline::Conclude(const Digest& key, const Made& made) {
  const Wanted wanted = std::move(wanted_.extract(key).mapped());
  const Kind kind = wanted.job.kind;
  const auto* error = std::get_if<Error>(&made.outcome);
  for (const ModelId& id : wanted.models) {
    Task& task = tasks_.at(id);
    task.awaited.erase(key);
    // The model may have asked for the job after the scheduler finished it, which would run it
    // again.
    scheduler_.Withdraw(key, task.request.share);
    if (task.request.audit && !wanted.asking) task.request.audit->Exempt(key);
  }
  const auto result = kind != Kind::LINK && error == nullptr
                          ? std::make_shared<const std::string>(std::get<std::string>(made.outcome))
                          : nullptr;
  std::optional<KernelUse> kept;
  for (const ModelId& id : wanted.models) {
    Task& task = tasks_.at(id);
    try {
      if (error != nullptr) {
        Fail(id, wanted, key, *error);
      } else if (kind == Kind::PLAN) {
        task.planner = made.supplier;
        TakePlan(id, result);
      } else if (kind == Kind::LINK) {
        if (!kept) KeepManifest(task, made);
        kept.emplace();
        End(id, std::nullopt, key);
      } else {
        if (!kept) kept = KeepKernel(task, wanted, made);
        KernelUse& use = task.outcome.kernels[key];
        kept->compiled |= use.compiled;
        use = *kept;
        kept->compiled = false;
        task.arrived[key] = result;
        if (task.awaited.empty()) Link(id);
      }
    } catch (...) {
      End(id, CurrentError());
    }
  }
}

// Only an internal error gets a reproducer. For any other kind, the message is enough.
void Pipeline::Fail(const ModelId& id, const Wanted& wanted, const Digest& key,
                    const Error& error) {
  const Task& task = tasks_.at(id);
  std::optional<Digest> artifact;
  if (error.kind() == ErrorKind::kInternal) {
    Draft<schema::Reproducer> reproducer;
    reproducer->setVersion(schema::Reproducer::FORMAT_VERSION);
    reproducer->setCompiler(task.request.requirements.compiler);
    reproducer->setKind(wanted.job.kind);
    reproducer->setInput(
        AsData(wanted.job.kind == Kind::PLAN ? task.request.read_job() : wanted.input));
    reproducer->setFailure(error.what());
    artifact = protocol::ReproducerKey(task.request.share.team, key);
    store_.Put(*artifact, reproducer.Bytes(), {task.request.share.team});
  }
  const size_t kernel = std::ranges::find(task.kernel_keys, key) - task.kernel_keys.begin();
  End(id,
      wanted.job.kind == Kind::COMPILE ? error.In("the kernel for " + OriginOf(*task.plan, kernel))
                                       : error,
      artifact);
}

void Pipeline::AddBuildsThatAwait(const Digest& key, std::set<std::string>& builds) const {
  if (const auto found = wanted_.find(key); found != wanted_.end()) {
    for (const ModelId& id : found->second.models) builds.insert(id.build);
  }
}

Pipeline::KernelCounts Pipeline::KernelsOf(const std::string& build) const {
  KernelCounts counts;
  for (auto id = planned_.lower_bound({build}); id != planned_.end() && id->build == build; ++id) {
    const Task& task = tasks_.at(*id);
    counts.done += task.outcome.kernels.size();
    counts.left +=
        task.kernel_keys.size() - std::min(task.kernel_keys.size(), task.outcome.kernels.size());
  }
  return counts;
}

void Pipeline::AddRoots(std::vector<Digest>& roots) const {
  for (const ModelId& id : planned_) {
    const Task& task = tasks_.at(id);
    std::ranges::copy(task.kernel_keys, std::back_inserter(roots));
    if (task.tuning_key) roots.push_back(*task.tuning_key);
  }
}

}  // namespace kiln::coordinator
