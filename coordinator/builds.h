#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "coordinator/build_tuning.h"
#include "coordinator/tallies.h"

namespace kiln {

// Queues a FromCoordinator for a peer. Returns false if that peer is gone.
using Sender = std::function<bool(const std::string& peer, std::string message)>;

// The message that tells a client to ask again.
std::string News();

// The life of every build: from its models' start, through restarts and failures of the store, to
// the day that it is forgotten.
class Builds {
 public:
  // Resumes the builds in the store. Those that have ended are kept for `keep`. `remote` may
  // be null.
  Builds(Store& store, TuningRecords& records, Pipeline& pipeline, Sender send,
         std::function<WallTime()> clock, WallTime keep, std::shared_ptr<RemoteTier> remote);

  const std::map<std::string, Build>& all() const { return builds_; }
  // The latest of those that ended with their clients, for the dashboard.
  std::deque<Build>& past() { return past_; }
  const Tallies& tallies() const { return tallies_; }
  const std::shared_ptr<RemoteTier>& RemoteOf(const Build& build) const {
    return build.own_remote ? build.own_remote : remote_;
  }
  Build* Find(const std::string& id);
  Build& Open(Build build);
  // The digest of the set of the tuning records that its models have used.
  Digest NameTuning(const Build& build) { return tuning_.KeepUsed(build, RemoteOf(build).get()); }

  // Starts a model, or starts it over.
  void Start(Build& build, uint32_t index);
  void End(Build& build, uint32_t index, const Ending& ending);
  // These three are on disk when they return.
  void Seal(Build& build);
  void Cancel(Build& build);
  void Forget(const std::string& id);

  // After entries have been removed: builds again each model whose manifest is gone, and, if
  // `distrust`, each that is under way.
  void Mend(bool distrust);
  // Call it after anything that may have moved the pipeline on.
  void TakeEndings();
  void Tick(Scheduler::Time elapsed);

  // The keys of all that the builds need.
  std::vector<Digest> Roots() const;
  WallTime ExpiryOf(const Build& build) const {
    return build.ended == WallTime() ? WallTime() : build.ended + keep_;
  }

 private:
  void ChooseTuning(Build& build);
  void StartWithTuning(Build& build);
  void StartWaiting(Build& build);
  void EndOrStall(Build& build, uint32_t index, const Ending& ending);
  void NoteIfEnded(Build& build);
  void TrySave(Build& build);
  void Retire(Build build);
  bool IsOver(Build& build, Scheduler::Time elapsed);
  std::string ReadJob(const ModelId& id);

  Store& store_;
  BuildTuning tuning_;
  Pipeline& pipeline_;
  Sender send_;
  std::function<WallTime()> clock_;
  WallTime keep_;
  std::shared_ptr<RemoteTier> remote_;
  Tallies tallies_;
  std::deque<Build> past_;
  std::map<std::string, Build> builds_;
  Scheduler::Time since_retry_{};
};

}  // namespace kiln
