#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "artifacts/store/store.h"
#include "coordinator/builds/audit.h"
#include "coordinator/builds/remote_tier.h"
#include "coordinator/scheduler/job_owner.h"
#include "coordinator/scheduler/scheduler.h"
#include "coordinator/tuning/tuning_records.h"

namespace kiln::coordinator {

struct ModelId {
  std::string build;
  uint32_t index = 0;
  friend auto operator<=>(const ModelId&, const ModelId&) = default;
};

// What the pipeline needs to build the manifest of one model.
struct ModelRequest {
  Share share;
  Requirements requirements;
  Digest job;  // The digest of its PlanJob.
  uint64_t job_size = 0;
  bool afresh = false;  // Plan it even if the store has its manifest.
  // Returns the PlanJob. It is called only when a worker is ready for it, so that a waiting model
  // takes little memory.
  std::function<std::string()> read_job;
  std::shared_ptr<RemoteTier> remote;  // Null if there is no remote cache.
  std::shared_ptr<Audit> audit;        // Null if the build is not audited.
  // The tuning records to apply, or null for none. If it is set, the last reference of the
  // manifest's entry is the key of the subset that the model used.
  std::shared_ptr<const NamedSet> tuning;
};

// One try of one job, for traces and the dashboard.
struct Span {
  schema::JobKind kind;
  Digest key;
  std::string worker;
  WallTime start;
  WallTime duration;
  std::string failure;  // Empty if the try succeeded.
};

// How a model got one of its kernels.
struct KernelUse {
  using Verdict = schema::ModelResult::Kernel::Audit;
  bool compiled = false;  // It was compiled for this model, rather than found or shared.
  WallTime cost{};        // How long a worker took to compile it.
  Verdict audit = Verdict::NONE;
  std::string supplier;  // Who supplied the entry, if an audit found it different.
};

// How a model ended, and the work that went into it.
struct ModelOutcome {
  std::optional<Error> error;  // Unset on success. A transient error means that the store failed.
  std::optional<Digest> artifact;  // The key of the manifest, or of a reproducer of the error.
  std::map<Digest, KernelUse> kernels;
  std::vector<Span> spans;
  std::string log;
  WallTime saved{};  // The time that workers once spent on all that the model found in a cache.
};

// Takes each model from its plan, through its kernels, to its manifest. It looks for a kernel in
// the store first and in the remote cache second, and asks the scheduler last. Models that need the
// same job share it.
class Pipeline : public JobOwner {
 public:
  struct KernelCounts {
    uint64_t done = 0;
    uint64_t left = 0;
  };

  Pipeline(artifacts::Store& store, TuningRecords& records, Scheduler& scheduler,
           std::function<WallTime()> clock)
      : store_(store), records_(records), scheduler_(scheduler), clock_(std::move(clock)) {}

  // Starts a model, or starts it over if it is under way. Its outcome, even an immediate one, is
  // delivered by TakeOutcomes.
  void Start(const ModelId& id, ModelRequest&& request);
  // Drops a model and withdraws its jobs, without producing an outcome. Does nothing if the model
  // is not under way.
  void Stop(const ModelId& id);

  // Links the models that waited for kernels from the bucket, as far as those have come.
  void ResumeLoading();
  bool IsLoading(const std::string& build) const;

  std::string BeginTry(const Digest& key) override;
  void EndTry(const Scheduler::Tried& tried) override;
  void AddRoots(std::vector<Digest>& roots) const override;

  // Returns the outcomes of the models that have ended since the last call.
  std::vector<std::pair<ModelId, ModelOutcome>> TakeOutcomes() {
    return std::exchange(outcomes_, {});
  }

  // Adds the ids of the builds that have a model which waits for this job.
  void AddBuildsThatAwait(const Digest& key, std::set<std::string>& builds) const;
  // Counts the kernels of the build's models that are under way and have a plan.
  KernelCounts KernelsOf(const std::string& build) const;

 private:
  // A model that is under way.
  struct Task {
    ModelRequest request;
    std::shared_ptr<const std::string> plan;
    std::string planner;  // The access key of the worker that made the plan.
    std::vector<Digest> kernel_keys;
    std::optional<Digest> tuning_key;
    std::set<Digest> awaited;  // The keys of the jobs that it waits for.
    // The kernels that it waited for, which need not be read back from the store.
    std::map<Digest, std::shared_ptr<const std::string>> arrived;
    int rounds = 0;  // How often it has looked for its kernels in the store.
    bool audited = false;
    ModelOutcome outcome;
  };
  // A job that one or more models wait for.
  struct Wanted {
    Job job;
    std::string input;            // Empty for a plan, whose input comes from `read_job`.
    std::vector<ModelId> models;  // The job is credited to the first of them.
    WallTime started{};
    // The remote cache that is being asked for the result, or null. The job goes to the scheduler
    // only after that cache has missed.
    std::shared_ptr<RemoteTier> asking;
    bool audit = false;
  };
  // The result of a job, from a worker or from the remote cache.
  struct Made {
    const protocol::Outcome& outcome;
    std::string supplier;
    WallTime cost;
  };

  void Await(const ModelId& id, const Job& job, const std::function<std::string()>& input,
             bool audit = false);
  void EndLookUp(const Digest& key, const std::optional<artifacts::SharedEntry>& entry);
  void Conclude(const Digest& key, const Made& made);
  void TakePlan(const ModelId& id, std::shared_ptr<const std::string> plan);
  void Gather(const ModelId& id);
  void StartAudit(const ModelId& id);
  void Link(const ModelId& id);
  KernelUse KeepKernel(const Task& task, const Wanted& wanted, const Made& made);
  void KeepManifest(const Task& task, const Made& made);
  void Publish(const Task& task);
  void Fail(const ModelId& id, const Wanted& wanted, const Digest& key, const Error& error);
  void End(const ModelId& id, std::optional<Error> error,
           std::optional<Digest> artifact = std::nullopt);

  artifacts::Store& store_;
  TuningRecords& records_;
  Scheduler& scheduler_;
  std::function<WallTime()> clock_;
  std::map<ModelId, Task> tasks_;
  std::set<ModelId> planned_;  // The tasks that have a plan.
  std::set<ModelId> loading_;  // Those that wait for kernels from the bucket.
  std::unordered_map<Digest, Wanted, DigestHash> wanted_;
  std::vector<std::pair<ModelId, ModelOutcome>> outcomes_;
};

}  // namespace kiln::coordinator
