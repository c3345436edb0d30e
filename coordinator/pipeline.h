#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "artifacts/store.h"
#include "coordinator/audit.h"
#include "coordinator/remote_tier.h"
#include "coordinator/scheduler.h"
#include "coordinator/tuning_records.h"

namespace kiln {

struct ModelId {
  std::string build;
  uint32_t index = 0;
  friend auto operator<=>(const ModelId&, const ModelId&) = default;
};

// One model to take to its manifest.
struct Order {
  Share share;
  Needs needs;
  Digest job;  // Of its PlanJob.
  uint64_t job_size = 0;
  bool afresh = false;  // Plan it even if the store has its manifest.
  // The PlanJob is read only when a worker is ready for it, so a waiting model takes little memory.
  std::function<std::string()> read_job;
  std::shared_ptr<RemoteTier> remote;  // These three may be null.
  std::shared_ptr<Audit> audit;
  // With this, the last reference of its manifest is to the set of the records that it used.
  std::shared_ptr<const NamedSet> tuning;
};

struct Span {
  schema::JobKind kind;
  Digest key;
  std::string worker;
  WallTime start;
  WallTime duration;
  std::string failure;
};

struct KernelUse {
  using Verdict = schema::ModelResult::Kernel::Audit;
  bool compiled = false;  // For this model.
  WallTime cost{};
  Verdict audit = Verdict::NONE;
  std::string supplier;  // Of an entry that was different.
};

struct Ending {
  std::optional<Error> error;      // A transient one is the store's.
  std::optional<Digest> artifact;  // The key of the manifest, or of a reproducer of the error.
  std::map<Digest, KernelUse> kernels;
  std::vector<Span> spans;
  std::string log;
  WallTime saved{};  // What workers took to make all that it found in a cache.
};

// Takes each model from its plan, through its kernels, to its manifest. It asks the store first,
// the remote cache second and the scheduler last, and models that need the same job share it.
class Pipeline {
 public:
  struct Input {
    schema::JobKind kind;
    std::string bytes;
  };
  struct KernelCounts {
    uint64_t done = 0;
    uint64_t left = 0;
  };

  Pipeline(Store& store, TuningRecords& records, Scheduler& scheduler,
           std::function<WallTime()> clock)
      : store_(store), records_(records), scheduler_(scheduler), clock_(std::move(clock)) {}

  // If the model is under way, it starts over.
  void Start(const ModelId& id, Order&& order);
  // With no ending.
  void Stop(const ModelId& id);

  // For a job that has just been assigned. Throws if the input cannot be read.
  Input BeginTry(const Digest& key);
  void EndTry(const Scheduler::Tried& tried);

  std::vector<std::pair<ModelId, Ending>> TakeEndings() { return std::exchange(endings_, {}); }

  KernelCounts KernelsOf(const std::string& build) const;
  // The keys that models under way have counted on.
  void AddRoots(std::vector<Digest>& roots) const;

 private:
  struct Task {
    Order order;
    std::shared_ptr<const std::string> plan;
    std::string planner;  // The access key of the worker that made the plan.
    std::vector<Digest> kernel_keys;
    std::optional<Digest> tuning_key;
    std::set<Digest> awaited;
    // The kernels that it waited for, which need not be read back from the store.
    std::map<Digest, std::shared_ptr<const std::string>> arrived;
    int rounds = 0;  // Of looking for its kernels.
    bool audited = false;
    Ending ending;
  };
  struct Wanted {
    Job job;
    std::string input;            // Empty for a plan.
    std::vector<ModelId> models;  // The first is the one that the job counts for.
    WallTime started{};
    std::shared_ptr<RemoteTier> asking;  // Until that answers, the scheduler knows nothing of it.
    bool audit = false;
  };
  // The result of a job, wherever it came from.
  struct Made {
    const Outcome& outcome;
    std::string supplier;
    WallTime cost;
  };

  void Await(const ModelId& id, const Job& job, const std::function<std::string()>& input,
             bool audit = false);
  void EndLookUp(const Digest& key, const std::optional<SharedEntry>& entry);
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

  Store& store_;
  TuningRecords& records_;
  Scheduler& scheduler_;
  std::function<WallTime()> clock_;
  std::map<ModelId, Task> tasks_;
  std::set<ModelId> planned_;
  std::unordered_map<Digest, Wanted, DigestHash> wanted_;
  std::vector<std::pair<ModelId, Ending>> endings_;
};

}  // namespace kiln
