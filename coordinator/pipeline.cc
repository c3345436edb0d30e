#include "coordinator/pipeline.h"

#include <algorithm>

#include "artifacts/collect.h"
#include "artifacts/keys.h"
#include "protocol/jobs.capnp.h"
#include "protocol/steps.h"

namespace kiln {
namespace {

using Kind = schema::JobKind;

constexpr int kMostRounds = 4;

// The ONNX nodes of the first launch of a kernel.
std::string OriginOf(const std::string& plan_bytes, size_t kernel) {
  const Parsed<schema::Plan> plan(plan_bytes);
  std::string origin;
  ForEachLaunch(plan->getProgram().getSteps(), [&](schema::Launch::Reader launch) {
    if (origin.empty() && launch.getKernel() == kernel) origin = AsString(launch.getOrigin());
  });
  return origin;
}

Digest ManifestKeyOf(const Order& order) {
  return ManifestKey(order.share.team, order.needs.compiler,
                     order.tuning ? TunedJob(order.job, order.tuning->digest) : order.job);
}

}  // namespace

void Pipeline::Start(const ModelId& id, Order&& new_order) try {
  Stop(id);
  Task& task = tasks_.try_emplace(id, std::move(new_order)).first->second;
  const Order& order = task.order;
  if (const std::optional<Entry> manifest =
          order.afresh ? std::nullopt : store_.Find(ManifestKeyOf(order))) {
    for (const Digest& key : manifest->provenance.references) task.ending.kernels[key] = {};
    if (order.tuning && !task.ending.kernels.empty())
      task.ending.kernels.erase(task.tuning_key.emplace(manifest->provenance.references.back()));
    task.ending.saved = manifest->provenance.cost;
    return End(id, std::nullopt, ManifestKeyOf(order));
  }
  Await(id,
        {PlanKey(order.share.team, order.needs.compiler, order.job), Kind::PLAN, order.needs,
         order.job_size},
        [] { return ""; });
} catch (...) {
  End(id, CurrentError());
}

void Pipeline::Stop(const ModelId& id) {
  const auto task = tasks_.extract(id);
  if (task.empty()) return;
  planned_.erase(id);
  for (const Digest& key : task.mapped().awaited) {
    scheduler_.Withdraw(key, task.mapped().order.share);
    const auto wanted = wanted_.find(key);
    std::erase(wanted->second.models, id);
    if (wanted->second.models.empty()) wanted_.erase(wanted);
  }
}

void Pipeline::End(const ModelId& id, std::optional<Error> error, std::optional<Digest> artifact) {
  if (!error) Publish(tasks_.at(id));
  Ending& ending = endings_.emplace_back(id, std::move(tasks_.at(id).ending)).second;
  ending.error = std::move(error);
  ending.artifact = artifact;
  for (const auto& [key, use] : ending.kernels) {
    if (!use.compiled && use.audit == KernelUse::Verdict::NONE) ending.saved += use.cost;
  }
  Stop(id);
}

// All its kernels are offered, so that a store that is warm fills a remote cache too.
void Pipeline::Publish(const Task& task) {
  if (!task.order.remote) return;
  const auto offer = [&](const Digest& key) {
    if (!task.order.remote->Wants(key)) return;
    const std::optional<Entry> entry = store_.Find(key);
    if (std::optional<std::string> bytes = store_.Get(key); entry && bytes)
      task.order.remote->Offer(
          {key, std::move(*bytes), schema::Sharing::CODE, entry->provenance.cost});
  };
  for (const auto& [key, use] : task.ending.kernels) {
    if (use.audit == KernelUse::Verdict::DIFFERENT) task.order.remote->Distrust(key);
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
    const bool ask = job.kind == Kind::COMPILE && !audit && task.order.remote;
    found =
        wanted_
            .emplace(job.key,
                     Wanted{job, input(), {}, clock_(), ask ? task.order.remote : nullptr, audit})
            .first;
    if (ask)
      task.order.remote->LookUp(
          job.key, [this, key = job.key](const auto& entry) { EndLookUp(key, entry); });
  }
  found->second.models.push_back(id);
  task.awaited.insert(job.key);
  if (!found->second.asking) scheduler_.Want(job, task.order.share);
}

void Pipeline::EndLookUp(const Digest& key, const std::optional<SharedEntry>& entry) {
  const auto found = wanted_.find(key);
  if (found == wanted_.end() || !found->second.asking) return;
  if (entry) return Conclude(key, {entry->bytes, kRemoteSupplier, entry->cost});
  found->second.asking = nullptr;
  for (const ModelId& id : found->second.models)
    scheduler_.Want(found->second.job, tasks_.at(id).order.share);
}

void Pipeline::TakePlan(const ModelId& id, std::shared_ptr<const std::string> plan) {
  Task& task = tasks_.at(id);
  task.plan = std::move(plan);
  if (task.order.tuning) {
    TuningSet used;
    task.plan = std::make_shared<std::string>(task.order.tuning->set.ApplyTo(*task.plan, used));
    task.tuning_key = TuningSetKey(records_.Keep(used, task.order.share.team));
  }
  planned_.insert(id);
  Gather(id);
}

// Asks for the kernels of the plan that the store lacks.
void Pipeline::Gather(const ModelId& id) {
  Task& task = tasks_.at(id);
  if (++task.rounds > kMostRounds)
    throw Transient("the store keeps losing kernels; its disk may be failing");
  const Parsed<schema::Plan> plan(*task.plan);
  const auto costs = plan->getCosts();
  task.ending.log = AsString(plan->getLog());
  task.kernel_keys.clear();
  for (const auto job : plan->getKernels()) {
    const uint32_t cost =
        task.kernel_keys.size() < costs.size() ? costs[task.kernel_keys.size()] : 0;
    const Digest& key =
        task.kernel_keys.emplace_back(KernelKey(task.order.needs.compiler, AsView(job)));
    if (const std::optional<Entry> entry =
            wanted_.contains(key) ? std::nullopt : store_.Find(key)) {
      task.ending.kernels.try_emplace(key, false, entry->provenance.cost);
    } else {
      Await(id, {key, Kind::COMPILE, task.order.needs, cost},
            [&] { return std::string(AsView(job)); });
    }
  }
  if (task.awaited.empty()) Link(id);
}

// It also waits for the audits that other models have started, so as to link what those leave.
void Pipeline::StartAudit(const ModelId& id) {
  Task& task = tasks_.at(id);
  const std::set<Digest> chosen = task.order.audit->Choose(task.kernel_keys);
  const Parsed<schema::Plan> plan(*task.plan);
  task.arrived.clear();
  for (uint32_t i = 0; i < task.kernel_keys.size(); ++i) {
    const Digest& key = task.kernel_keys[i];
    if (!chosen.contains(key) && !wanted_.contains(key)) continue;
    Await(
        id, {key, Kind::COMPILE, task.order.needs},
        [&] { return std::string(AsView(plan->getKernels()[i])); }, true);
  }
}

void Pipeline::Link(const ModelId& id) {
  Task& task = tasks_.at(id);
  if (task.order.audit && !std::exchange(task.audited, true)) StartAudit(id);
  if (!task.awaited.empty()) return;
  const auto arrived = std::exchange(task.arrived, {});
  const Job job{ManifestKeyOf(task.order), Kind::LINK, task.order.needs, task.kernel_keys.size()};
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

Pipeline::Input Pipeline::BeginTry(const Digest& key) {
  Wanted& wanted = wanted_.at(key);
  wanted.started = clock_();
  Input input{wanted.job.kind, wanted.job.kind == Kind::PLAN
                                   ? tasks_.at(wanted.models[0]).order.read_job()
                                   : wanted.input};
  if (input.bytes.size() > kMaxPayloadBytes)
    throw Unsupported("a job is past the limit of ", kMaxPayloadBytes >> 20, " MiB");
  return input;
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
    Purge(store_, wanted.job.key);
  }
  store_.Put(wanted.job.key, bytes,
             {task.order.share.team, {}, {made.supplier}, schema::Sharing::CODE, made.cost});
  return use;
}

void Pipeline::KeepManifest(const Task& task, const Made& made) {
  Provenance provenance{task.order.share.team, task.kernel_keys, {made.supplier, task.planner}};
  if (task.tuning_key) provenance.references.push_back(*task.tuning_key);
  for (const auto& [key, use] : task.ending.kernels) provenance.cost += use.cost;
  for (const Span& span : task.ending.spans) {
    if (span.kind != Kind::COMPILE && span.failure.empty()) provenance.cost += span.duration;
  }
  store_.Put(ManifestKeyOf(task.order), std::get<std::string>(made.outcome), provenance);
}

void Pipeline::EndTry(const Scheduler::Tried& tried) {
  const auto found = wanted_.find(tried.key);
  if (found == wanted_.end() || found->second.asking) return;
  const auto* error = std::get_if<Error>(&tried.outcome);
  const WallTime started = found->second.started;
  const Span span{found->second.job.kind,
                  tried.key,
                  tried.label,
                  started,
                  clock_() - started,
                  error != nullptr ? error->what() : ""};
  for (const ModelId& id : found->second.models) tasks_.at(id).ending.spans.push_back(span);
  if (tried.last) Conclude(tried.key, {tried.outcome, tried.supplier, span.duration});
}

void Pipeline::Conclude(const Digest& key, const Made& made) {
  const Wanted wanted = std::move(wanted_.extract(key).mapped());
  const Kind kind = wanted.job.kind;
  const auto* error = std::get_if<Error>(&made.outcome);
  for (const ModelId& id : wanted.models) {
    Task& task = tasks_.at(id);
    task.awaited.erase(key);
    // It may have asked between the job's end and now, which would start the job again.
    scheduler_.Withdraw(key, task.order.share);
    if (task.order.audit && !wanted.asking) task.order.audit->Exempt(key);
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
        KernelUse& use = task.ending.kernels[key];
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

// Only a fault of Kiln's needs a reproducer: for any other, the message says it all.
void Pipeline::Fail(const ModelId& id, const Wanted& wanted, const Digest& key,
                    const Error& error) {
  const Task& task = tasks_.at(id);
  std::optional<Digest> artifact;
  if (error.kind() == ErrorKind::kInternal) {
    Draft<schema::Reproducer> reproducer;
    reproducer->setVersion(schema::Reproducer::FORMAT_VERSION);
    reproducer->setCompiler(task.order.needs.compiler);
    reproducer->setKind(wanted.job.kind);
    reproducer->setInput(
        AsData(wanted.job.kind == Kind::PLAN ? task.order.read_job() : wanted.input));
    reproducer->setFailure(error.what());
    artifact = ReproducerKey(task.order.share.team, key);
    store_.Put(*artifact, reproducer.Bytes(), {task.order.share.team});
  }
  const size_t kernel = std::ranges::find(task.kernel_keys, key) - task.kernel_keys.begin();
  End(id,
      wanted.job.kind == Kind::COMPILE ? error.In("the kernel for " + OriginOf(*task.plan, kernel))
                                       : error,
      artifact);
}

Pipeline::KernelCounts Pipeline::KernelsOf(const std::string& build) const {
  KernelCounts counts;
  for (auto id = planned_.lower_bound({build}); id != planned_.end() && id->build == build; ++id) {
    const Task& task = tasks_.at(*id);
    counts.done += task.ending.kernels.size();
    counts.left +=
        task.kernel_keys.size() - std::min(task.kernel_keys.size(), task.ending.kernels.size());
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

}  // namespace kiln
