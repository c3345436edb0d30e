#pragma once

// The state of one build, and the functions that save it in the store and load it again.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "artifacts/store/store.h"
#include "coordinator/builds/pipeline.h"

namespace kiln::coordinator {

// One model of a build, for one target.
struct BuildModel {
  enum class State : uint8_t { kRunning, kSucceeded, kFailed };

  std::string label;  // A serialised ModelLabel.
  std::string target;
  // The digest of its PlanJob. Unset if the client could not read the model.
  std::optional<Digest> job;
  uint64_t job_size = 0;
  bool afresh = false;  // Plan it even if the store has its manifest, to print diagnostics.
  // The PlanJob itself. It is held only if the build is not kept, and only until the result is
  // fetched.
  std::string job_bytes;
  std::optional<Digest> weights;  // The key of a WeightList, if the build is kept.
  State state = State::kRunning;
  std::optional<Digest> artifact;  // The key of its manifest, or of a reproducer of its failure.
  std::string result;              // A serialised ModelResult. It is cleared once the store has it.
};

// A set of models that one client has asked for. A kept build outlives its client, and is on disk
// from the moment that it is committed. Until then it lives, like any other build, only in memory
// and only for as long as its client is there.
struct Build {
  struct Tuning {
    std::string setting;   // As in BuildSettings. Settling makes it a digest or kNoTuning.
    bool settled = false;  // Whether the set has been chosen. Models do not start before that.
    // Null if there are no records. A kept build drops it when it ends, and reads it again if a
    // model has to be rebuilt.
    std::shared_ptr<const NamedSet> set;
    std::optional<Error> error;  // Why the set could not be read.
  };
  std::string id;
  Share share;
  std::string compiler;
  uint32_t size = 0;  // The number of models that it has when all have been added.
  bool kept = false;
  std::shared_ptr<Audit> audit;            // Null if the build is not audited.
  std::shared_ptr<RemoteTier> own_remote;  // If not null, it is used in place of the coordinator's.
  Tuning tuning;
  WallTime created{};
  WallTime ended{};      // Zero until the build ends.
  WallTime ended_age{};  // The StoreAge at which it ended.
  std::string by;        // Who opened it.
  bool committed = false;
  bool cancelled = false;
  std::map<uint32_t, BuildModel> models;
  uint32_t succeeded = 0;
  uint32_t failed = 0;
  std::map<std::string, uint32_t> running_by_target;

  // The indices of the models in the order in which they ended. A watcher's cursor is a position in
  // this list. It is valid only with the same `epoch`, which changes when the coordinator restarts.
  std::vector<uint32_t> finished;
  uint64_t epoch = RandomId();
  std::set<std::string> watchers;  // The peers to notify when the next model ends.

  std::string client;               // The peer that opened the build.
  Scheduler::Time client_absent{};  // How long that peer has been unreachable.
  uint64_t job_bytes_held = 0;      // The total size of the models' `job_bytes`.

  // The models whose results have not been written to the store yet.
  std::set<uint32_t> unsaved;
  bool record_unsaved = false;  // Whether the build's own record still has to be written.
  std::set<uint32_t> stalled;   // The models that wait for the store to recover.
  std::set<uint32_t> loading;   // The models that wait for something from the bucket.
  std::string store_failure;    // The store's latest error.

  // Models must be added and change state through these two, which keep the counts above right.
  void SetState(BuildModel& model, BuildModel::State state);
  BuildModel& AddModel(uint32_t index, BuildModel model);
};

// Throws an invalid-input error unless the build is kept, and all its models have been added.
void RequireComplete(const Build& build);

// Sets the state, artifact and result of a model that has ended, and appends it to `finished`.
void RecordOutcome(Build& build, uint32_t index, const ModelOutcome& outcome);
// Returns the serialised ModelResult of a model, or nothing if it is neither in memory nor in the
// store.
std::optional<std::string> ResultOf(artifacts::Store& store, const Build& build, uint32_t index);

// Writes the build's record and results, as far as they are unsaved. If the store throws, they stay
// marked as unsaved. A synced write is one batch, and leaves the results that do not fit for later.
void SaveBuild(artifacts::Store& store, Build& build, artifacts::Durability durability);
void EraseBuild(artifacts::Store& store, const Build& build);
// Returns the builds in the store by their ids, leaving out any whose record is damaged. A model
// whose result is missing or damaged is marked as running, so that it is built again.
std::map<std::string, Build> LoadBuilds(artifacts::Store& store);

void WriteSettings(const Build& build, schema::BuildSettings::Builder out);
// Copies the settings into `build`. Throws an invalid-input error if one is malformed or out of
// range.
void ReadSettings(schema::BuildSettings::Reader in, Build& build);

}  // namespace kiln::coordinator
