#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "artifacts/store.h"
#include "coordinator/scheduler.h"

namespace kiln {

// One model that one client asked for.
struct BuildId {
  std::string client;
  uint64_t ticket = 0;
  friend auto operator<=>(const BuildId&, const BuildId&) = default;
};

struct BuildProgress {
  struct KernelDone {
    Digest key;
    bool compiled;  // For this build, rather than found in the store or shared with another.
  };
  size_t kernels_left = 0;
  std::vector<KernelDone> done;
  std::string log;
};

// Takes each model from its plan, through its kernels, to its manifest. It asks the store first
// and the scheduler second, and builds that need the same job share it.
class Builds {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void Progressed(const BuildId& id, const BuildProgress& progress) = 0;
    // With a manifest, or the reason why there is none.
    virtual void Ended(const BuildId& id, const Outcome& outcome) = 0;
  };

  Builds(Store& store, Scheduler& scheduler, Listener& listener)
      : store_(store), scheduler_(scheduler), listener_(listener) {}

  // Does nothing if that build is under way.
  void Submit(const BuildId& id, const std::string& compiler, std::string plan_job);
  void JobDone(const Digest& key, const Outcome& outcome);
  // Forgets the client's builds, and the jobs that only they wanted.
  void ClientLost(const std::string& client);

  std::set<std::string> Clients() const;

 private:
  struct Build {
    std::string compiler;
    Digest manifest_key;
    bool diagnosed = false;  // Then it is planned afresh, and its manifest is not kept.
    std::string plan;
    std::vector<Digest> kernel_keys;
    std::map<Digest, std::string> kernels;  // Those that are here.
    std::set<Digest> awaited;
  };
  struct Waiters {
    schema::JobKind kind;
    std::vector<BuildId> builds;  // The first is the one that the job counts for.
  };

  void Await(const BuildId& id, Job job);
  void Planned(const BuildId& id, const std::string& plan);
  void Advance(const BuildId& id, BuildProgress progress);
  void Deliver(const BuildId& id, schema::JobKind kind, const Digest& key, const Outcome& outcome,
               bool first);
  void End(const BuildId& id, const Outcome& outcome);
  void Forget(const BuildId& id);

  Store& store_;
  Scheduler& scheduler_;
  Listener& listener_;
  std::map<BuildId, Build> builds_;
  std::map<Digest, Waiters> waiters_;
};

}  // namespace kiln
