#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "coordinator/builds/build_tuning.h"
#include "coordinator/builds/cache_statistics.h"
#include "coordinator/builds/store_age.h"
#include "coordinator/storage/holds.h"
#include "coordinator/storage/store_health.h"
#include "protocol/transport/listener.h"

namespace kiln::coordinator {

// Owns every build and manages its life cycle. It starts the models in the pipeline, records their
// outcomes, carries kept builds through restarts and failures of the store, and forgets each build
// when it expires or its client has gone.
class Builds {
 public:
  // Loads the builds in the store, and resumes those that are unfinished. A kept build stays for
  // `keep` after it ends. `remote` is the coordinator's remote cache, and may be null.
  Builds(artifacts::Store& store, Holds& holds, TuningRecords& records, Pipeline& pipeline,
         protocol::Sender send, std::function<WallTime()> clock, WallTime keep,
         std::shared_ptr<RemoteTier> remote);
  ~Builds();

  const std::map<std::string, Build>& all() const { return builds_; }
  // The most recent builds that were not kept and have been forgotten. The dashboard still shows
  // them.
  std::deque<Build>& past() { return past_; }
  const CacheStatistics& cache_statistics() const { return cache_statistics_; }
  // Returns the build's own remote cache, or else the coordinator's, or null if there is neither.
  const std::shared_ptr<RemoteTier>& RemoteOf(const Build& build) const {
    return build.own_remote ? build.own_remote : remote_;
  }
  // Returns null if there is no such build. The pointer is valid until the build is forgotten.
  Build* Find(const std::string& id);
  // Takes over a new build, and starts choosing its tuning records.
  Build& Open(Build build);
  // Stores the set of the tuning records that the build's models have used, and returns its digest.
  Digest NameTuning(const Build& build, capnp::List<capnp::Data>::Reader kept) {
    return tuning_.KeepUsed(build, kept, RemoteOf(build).get());
  }

  // Starts a model, or starts it over.
  void Start(Build& build, uint32_t index);
  // Stops a model, records its outcome, and notifies the build's watchers.
  void End(Build& build, uint32_t index, const ModelOutcome& outcome);
  // Commit writes a kept build to the store, and throws an invalid-input error unless all its
  // models have been added. Cancel fails the models that are still running. Forget drops a build,
  // which must exist. For a committed build, each change is on disk when the call returns.
  void Commit(Build& build);
  void Cancel(Build& build);
  void Forget(const std::string& id);

  // Call this after entries have been removed from the store. It restarts each model of a kept
  // build whose manifest is gone. With `distrust`, it also restarts every running model, since that
  // may hold a removed kernel.
  void RebuildAfterRemoval(bool distrust);
  // Records the outcomes of the models that the pipeline has finished. Call it after anything that
  // may have advanced the pipeline.
  void TakeOutcomes();
  // Starts the models again that waited for the bucket, as far as it has sent what they need.
  void ResumeLoading();
  // Forgets expired and abandoned builds, and retries failed writes and stalled models. `elapsed`
  // is the time since the last call. Throws if the store is still failing.
  void Tick(Scheduler::Time elapsed);

  // Returns the keys of the entries that the builds need, which garbage collection must keep.
  std::vector<Digest> Roots() const;
  // Returns the keys of the entries without which a kept build cannot be resumed.
  static std::vector<Digest> InputsOf(const Build& build);
  // Adds the uploads that the kept builds need.
  void AddNeeds(std::vector<Need>& needs) const;
  // Returns when a kept build will be forgotten, or zero if it has not ended.
  WallTime ExpiryOf(const Build& build) const;

 private:
  void ChooseTuning(Build& build);
  void StartWithTuning(Build& build);
  void StartWaiting(Build& build);
  void EndOrStall(Build& build, uint32_t index, const ModelOutcome& outcome);
  void NoteIfEnded(Build& build);
  void TrySave(Build& build);
  void SaveAge();
  void Retire(Build build);
  bool IsOver(Build& build, Scheduler::Time elapsed);
  std::string ReadJob(const ModelId& id);

  artifacts::Store& store_;
  Holds& holds_;
  BuildTuning tuning_;
  Pipeline& pipeline_;
  protocol::Sender send_;
  std::function<WallTime()> clock_;
  WallTime keep_;
  StoreAge age_;
  std::shared_ptr<RemoteTier> remote_;
  CacheStatistics cache_statistics_;
  std::deque<Build> past_;
  std::map<std::string, Build> builds_;
  Scheduler::Time since_retry_{};
  WallTime age_saved_{};
};

}  // namespace kiln::coordinator
