#include "coordinator/pipeline.h"

#include <algorithm>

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
  return ManifestKey(order.share.team, order.needs.compiler, order.job);
}

}  // namespace

void Pipeline::Start(const ModelId& id, Order&& new_order) try {
  Stop(id);
  Task& task = tasks_.try_emplace(id, std::move(new_order)).first->second;
  const Order& order = task.order;
  if (const std::optional<Entry> manifest =
          order.afresh ? std::nullopt : store_.Find(ManifestKeyOf(order))) {
    for (const Digest& key : manifest->provenance.references) task.ending.kernels[key] = false;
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
  Ending& ending = endings_.emplace_back(id, std::move(tasks_.at(id).ending)).second;
  ending.error = std::move(error);
  ending.artifact = artifact;
  Stop(id);
}

void Pipeline::Await(const ModelId& id, const Job& job, const std::function<std::string()>& input) {
  Task& task = tasks_.at(id);
  if (task.awaited.contains(job.key)) return;
  auto wanted = wanted_.find(job.key);
  if (wanted == wanted_.end())
    wanted =
        wanted_.try_emplace(job.key, job.kind, input(), std::vector<ModelId>(), clock_()).first;
  wanted->second.models.push_back(id);
  task.awaited.insert(job.key);
  scheduler_.Want(job, task.order.share);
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
    if (!wanted_.contains(key) && store_.Find(key)) {
      task.ending.kernels.try_emplace(key, false);
    } else {
      Await(id, {key, Kind::COMPILE, task.order.needs, cost},
            [&] { return std::string(AsView(job)); });
    }
  }
  if (task.awaited.empty()) Link(id);
}

void Pipeline::Link(const ModelId& id) {
  Task& task = tasks_.at(id);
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
  Input input{wanted.kind, wanted.kind == Kind::PLAN ? tasks_.at(wanted.models[0]).order.read_job()
                                                     : wanted.input};
  if (input.bytes.size() > kMaxPayloadBytes)
    throw Unsupported("a job is past the limit of ", kMaxPayloadBytes >> 20, " MiB");
  return input;
}

void Pipeline::Keep(const Task& task, Kind kind, const Scheduler::Tried& tried) {
  Provenance provenance{task.order.share.team, {}, {tried.supplier}};
  if (kind == Kind::LINK) {
    provenance.references = task.kernel_keys;
    provenance.suppliers.push_back(task.planner);
  }
  store_.Put(tried.key, std::get<std::string>(tried.outcome), provenance);
}

void Pipeline::EndTry(const Scheduler::Tried& tried) {
  const auto found = wanted_.find(tried.key);
  if (found == wanted_.end()) return;
  const auto* error = std::get_if<Error>(&tried.outcome);
  const WallTime started = found->second.started;
  const Span span{found->second.kind, tried.key,
                  tried.label,        started,
                  clock_() - started, error != nullptr ? error->what() : ""};
  for (const ModelId& id : found->second.models) tasks_.at(id).ending.spans.push_back(span);
  if (!tried.last) return;

  const Wanted wanted = std::move(wanted_.extract(found).mapped());
  for (const ModelId& id : wanted.models) {
    tasks_.at(id).awaited.erase(tried.key);
    // It may have asked between the job's end and now, which would start the job again.
    scheduler_.Withdraw(tried.key, tasks_.at(id).order.share);
  }
  const auto result =
      wanted.kind != Kind::LINK && error == nullptr
          ? std::make_shared<const std::string>(std::get<std::string>(tried.outcome))
          : nullptr;
  for (bool kept = false; const ModelId& id : wanted.models) {
    Task& task = tasks_.at(id);
    try {
      if (error != nullptr) {
        Fail(id, wanted, tried.key, *error);
      } else if (wanted.kind == Kind::PLAN) {
        task.plan = result;
        task.planner = tried.supplier;
        planned_.insert(id);
        Gather(id);
      } else {
        if (!kept) Keep(task, wanted.kind, tried);
        const bool first = !std::exchange(kept, true);
        if (wanted.kind == Kind::LINK) {
          End(id, std::nullopt, tried.key);
          continue;
        }
        task.ending.kernels[tried.key] |= first;
        task.arrived[tried.key] = result;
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
    reproducer->setKind(wanted.kind);
    reproducer->setInput(AsData(wanted.kind == Kind::PLAN ? task.order.read_job() : wanted.input));
    reproducer->setFailure(error.what());
    artifact = ReproducerKey(task.order.share.team, key);
    store_.Put(*artifact, reproducer.Bytes(), {task.order.share.team});
  }
  const size_t kernel = std::ranges::find(task.kernel_keys, key) - task.kernel_keys.begin();
  End(id,
      wanted.kind == Kind::COMPILE ? error.In("the kernel for " + OriginOf(*task.plan, kernel))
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
  for (const ModelId& id : planned_)
    std::ranges::copy(tasks_.at(id).kernel_keys, std::back_inserter(roots));
}

}  // namespace kiln
