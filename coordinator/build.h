#pragma once

// One build, and its records in the store.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "artifacts/store.h"
#include "coordinator/pipeline.h"

namespace kiln {

struct BuildModel {
  enum class State : uint8_t { kRunning, kSucceeded, kFailed };

  std::string label;  // A ModelLabel.
  std::string target;
  std::optional<Digest> job;  // Nothing if its client could not read it.
  uint64_t job_size = 0;
  bool afresh = false;
  std::string job_bytes;          // Only if the build is not kept, and until the result is fetched.
  std::optional<Digest> weights;  // The key of a WeightList, if the build is kept.
  State state = State::kRunning;
  std::optional<Digest> artifact;
  std::string result;  // A ModelResult, unless the store has it.
};

// A kept build is on disk from the moment that it is sealed. Until then, like any other, it lives
// in memory for as long as its client is there.
struct Build {
  struct Tuning {
    std::string setting;  // As in BuildSettings. Once it is settled, never empty.
    bool settled = false;
    std::shared_ptr<const NamedSet> set;  // A kept build that has ended reads it again if it must.
    std::optional<Error> error;
  };
  std::string id;
  Share share;
  std::string compiler;
  uint32_t size = 0;
  bool kept = false;
  std::shared_ptr<Audit> audit;
  std::shared_ptr<RemoteTier> own_remote;
  Tuning tuning;
  WallTime created{};
  WallTime ended{};  // Zero until then.
  bool sealed = false;
  bool cancelled = false;
  std::map<uint32_t, BuildModel> models;
  uint32_t succeeded = 0;
  uint32_t failed = 0;
  std::map<std::string, uint32_t> running_by_target;

  // The models in the order in which they ended. Watchers have a place in it, which holds only
  // for one epoch.
  std::vector<uint32_t> endings;
  uint64_t epoch = RandomId();
  std::set<std::string> watchers;

  std::string client;
  Scheduler::Time client_absent{};
  uint64_t job_bytes_held = 0;
  std::set<Digest> uploads;  // Not yet referred to by a model, perhaps, and not to be collected.

  // What the store has not taken yet, and why.
  std::set<uint32_t> unsaved;
  bool record_unsaved = false;
  std::set<uint32_t> stalled;
  std::string store_failure;

  // Keeps the counts right.
  void SetState(BuildModel& model, BuildModel::State state);
  BuildModel& AddModel(uint32_t index, BuildModel model);
};

// Sets the model's state, artifact and result.
void RecordEnding(Build& build, uint32_t index, const Ending& ending);
// Nothing if the store has lost it.
std::optional<std::string> ResultOf(Store& store, const Build& build, uint32_t index);

// Writes what is unsaved, in one batch.
void SaveBuild(Store& store, Build& build, Durability durability);
void EraseBuild(Store& store, const Build& build);
// A model whose result is missing or damaged is running.
std::map<std::string, Build> LoadBuilds(Store& store);

void WriteSettings(const Build& build, schema::BuildSettings::Builder out);
// Throws an invalid-input error for settings past a limit.
void ReadSettings(schema::BuildSettings::Reader in, Build& build);

}  // namespace kiln
