#pragma once

// The subcommands of `kiln`. Each returns the exit status, or throws.

#include <chrono>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "client/build/inputs.h"
#include "client/build/remote_settings.h"
#include "client/check/assess.h"
#include "client/check/compare.h"
#include "client/check/run_bundle.h"
#include "client/local/local_farm.h"
#include "client/local/services.h"
#include "client/report/report.h"
#include "client/rpc/farm.h"
#include "client/tuning/tune.h"

namespace kiln::cli {

enum ExitStatus : uint8_t { kSuccess = 0, kModelFailed = 1, kWrongUsage = 2, kFarmFailed = 3 };

// Ends the command with kWrongUsage.
class UsageError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct EngineArguments {
  std::string blobs;
  std::string database;
  std::filesystem::path secret;
};

struct FarmArguments {
  std::filesystem::path store;  // Empty means the default.
  std::string endpoint;         // A coordinator to use in place of a local store.
  std::filesystem::path key;
  bool no_auth = false;
  std::string team;
  int workers = 0;
  std::optional<client::Seconds> timeout;
};

struct Reporting {
  std::filesystem::path report;
  std::filesystem::path trace;
  std::filesystem::path html;
  bool quiet = false;
};

struct CompileArguments {
  std::vector<std::filesystem::path> inputs;
  client::Overrides overrides;
  FarmArguments farm;
  client::BuildOptions build;
  Reporting reporting;
  client::RemoteArguments remote;
  client::AssessOptions assess;
};

struct TuneArguments {
  client::TuneOptions options;
  std::map<std::string, int64_t> sizes;  // The sizes to tune for, of open dimensions.
};

struct DiffArguments {
  std::filesystem::path old;
  std::filesystem::path fresh;
  client::CompareOptions options;
  std::filesystem::path junit;
  std::filesystem::path markdown;
  std::filesystem::path html;
};

struct FetchArguments {
  std::string name;
  std::string target;
  std::filesystem::path output;
  std::vector<std::filesystem::path> reuse;
  std::vector<std::filesystem::path> trusted;
  std::filesystem::path shared_weights;
};

struct RunArguments {
  std::filesystem::path bundle;
  std::map<std::string, std::filesystem::path> inputs;
  int threads = 0;
  uint64_t seed = 0;
  std::filesystem::path output_folder;
  std::vector<std::filesystem::path> trusted;
  std::filesystem::path shared_weights;
  std::string target;
  std::filesystem::path adapter;
  // The remaining fields are only for `kiln bench`, and the next two for `kiln inspect` too.
  compiler::InputShapes sizes;
  bool json = false;
  int runs = 0;  // 0 means as many as fit in about a second.
  bool profile = false;
  int simulated_cores = 0;
};
runtime::OpenOptions OpenOptionsOf(const RunArguments& arguments);

struct WorkerArguments {
  FarmArguments farm;
  std::vector<std::string> targets;
  std::vector<std::string> runs;
  bool no_measure = false;
  uint64_t job_memory = uint64_t{4} << 30;
  std::optional<client::Seconds> idle;
  std::filesystem::path ready_file;
};

struct SlurmArguments {
  WorkerArguments worker;
  int workers = 0;
  client::Seconds time = std::chrono::hours(4);
  client::Seconds drain = std::chrono::minutes(2);
  std::string partition;
  std::string account;
  std::vector<std::string> options;  // Further options for sbatch.
  std::filesystem::path logs = ".";
  std::filesystem::path program;  // The kiln command on the nodes. Empty means this one.
  bool measure = false;
  bool print = false;
};

// Returns the version number of this release.
const char* Version();

int RunCommandLine(int argc, char** argv);

int CompileCommand(const CompileArguments& arguments);
int TuneCommand(const TuneArguments& arguments, const CompileArguments& compile);
int CheckCommand(CompileArguments compile, const RunArguments& run);
// Prints the groups, or draws them into the file `picture` if that is not empty. If `against` names
// an earlier report, it also says why each kernel would miss that build's cache.
int ExplainCommand(const CompileArguments& arguments, const std::filesystem::path& picture,
                   const std::filesystem::path& against);
int DiffCommand(const DiffArguments& arguments);
int OpsCommand(bool markdown);
int RunCommand(const RunArguments& arguments);
int BenchCommand(const RunArguments& arguments);
int InspectCommand(const RunArguments& arguments);
int LaunchesCommand(const RunArguments& arguments);

int PublishCommand(const FarmArguments& farm, const client::RemoteArguments& remote,
                   const std::vector<std::filesystem::path>& bundles,
                   const std::filesystem::path& shared_weights, const std::string& tag);
int FetchCommand(const FarmArguments& farm, const client::RemoteArguments& remote,
                 const FetchArguments& arguments);
int ListTagsCommand(const FarmArguments& farm, const std::string& prefix, bool history, bool json);
// `to` is one tag, or the digests of some bundles.
int MoveTagCommand(const FarmArguments& farm, const std::string& tag,
                   const std::vector<std::string>& to);
int RollBackTagCommand(const FarmArguments& farm, const std::string& tag);
int RemoveTagCommand(const FarmArguments& farm, const std::string& tag);
// If `output` is empty, the bundle is signed in place.
int SignCommand(const std::filesystem::path& bundle, const std::filesystem::path& shared_weights,
                const std::filesystem::path& key, const std::filesystem::path& output);

int SubmitCommand(const CompileArguments& arguments, const std::string& only_failed);
int WaitCommand(const CompileArguments& arguments, const std::string& id);
int StatusCommand(const FarmArguments& farm, const std::string& id, bool json);
int CancelCommand(const FarmArguments& farm, const std::string& id, bool forget);
int TraceCommand(const FarmArguments& farm, const std::string& id,
                 const std::filesystem::path& file);
int ReplayCommand(const std::filesystem::path& file);

int CoordinatorCommand(client::CoordinatorOptions options, const client::RemoteArguments& remote,
                       const EngineArguments& engines);
int WorkerCommand(const WorkerArguments& arguments);
int SlurmCommand(const SlurmArguments& arguments);

int CreateKeyCommand(const FarmArguments& farm, const std::string& name, schema::Role role,
                     const std::vector<std::string>& trusted_by, std::filesystem::path file);
int SigningKeyCommand(const std::string& stem);
int TokenCommand(const std::filesystem::path& key);
int ListKeysCommand(const FarmArguments& farm, bool json);
int RevokeKeyCommand(const FarmArguments& farm, const std::string& name);

int StoreStatsCommand(const FarmArguments& farm, bool json);
int VerifyCommand(const FarmArguments& farm);
int CollectCommand(const FarmArguments& farm, uint64_t limit);
int LimitCommand(const FarmArguments& farm, uint64_t bytes);
int PurgeCommand(const FarmArguments& farm, const std::string& key);
int ChangesCommand(const FarmArguments& farm, bool json);
int BackupCommand(const FarmArguments& farm, const std::filesystem::path& backups, int keep);
int ListBackupsCommand(const std::filesystem::path& backups, bool verify, bool json);
int RestoreCommand(const FarmArguments& farm, const std::filesystem::path& backups,
                   std::optional<uint32_t> id);
int MoveStoreCommand(const std::filesystem::path& from, const std::filesystem::path& to,
                     const EngineArguments& engines);
int ExportCommand(const FarmArguments& farm, const std::filesystem::path& file,
                  const std::filesystem::path& signing_key, bool references);
int ImportCommand(const FarmArguments& farm, const std::filesystem::path& file,
                  const std::vector<std::filesystem::path>& trusted, bool unsigned_too);

// The functions below are shared by several commands.
//
// Expands the inputs into requests. Throws a UsageError if that fails.
std::vector<client::Request> RequestsOf(const CompileArguments& arguments);
client::BuildOptions BuildOptionsOf(const CompileArguments& arguments);
// Compiles the requests, and reports progress and failed models on standard error.
client::Report CompileRequests(const std::vector<client::Request>& requests,
                               const CompileArguments& arguments);
void WarnOfUnusedNames(const std::vector<std::string>& names);
// Both return an exit status. A transient error gives kFarmFailed, and any other kModelFailed. A
// report gives the worst status of its models, checks and audits.
int StatusOf(const Error& error);
int StatusOf(const client::Report& report);

std::filesystem::path StoreOrDefault(const std::filesystem::path& store);
// Throws a UsageError if the key is missing or cannot be read, or if --no-auth is given for an
// address that is not a loopback one.
client::FarmSettings SettingsOf(const FarmArguments& arguments);
// Like SettingsOf, but it throws a transient error if --store names a folder with no store, so that
// a mistyped folder does not pass for an empty store.
client::FarmSettings OfExistingStore(const FarmArguments& arguments);
// Like SettingsOf, for a command that needs the store only as a cache. If the owner of the default
// store cannot answer, the command goes on with another store, and says so.
client::FarmSettings OfCache(const FarmArguments& arguments);

// Returns the result of `read`, and rethrows any error of it as a UsageError.
template <typename Read>
auto AsUsage(const Read& read) try {
  return read();
} catch (...) {
  throw UsageError(CurrentError().what());
}

// Finds the bucket's credentials. Throws a UsageError.
client::EngineOptions EnginesOf(const EngineArguments& arguments);

// Reads the files of --trust. Throws a UsageError.
protocol::TrustedKeys TrustedKeysOf(const std::vector<std::filesystem::path>& files);

}  // namespace kiln::cli
