#pragma once

// The subcommands of `kiln`. Each returns the exit status, or throws.

#include <chrono>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tools/cli/remote_settings.h"
#include "tools/client/assess.h"
#include "tools/client/check.h"
#include "tools/client/compare.h"
#include "tools/client/farm.h"
#include "tools/client/inputs.h"
#include "tools/client/report.h"
#include "tools/client/tune.h"

namespace kiln {

enum ExitStatus : uint8_t { kSuccess = 0, kModelFailed = 1, kWrongUsage = 2, kFarmFailed = 3 };

// Ends the command with kWrongUsage.
class UsageError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Seconds = std::chrono::duration<double>;

struct FarmArguments {
  std::filesystem::path store;  // Empty means the default.
  std::string endpoint;         // In place of a store.
  std::filesystem::path key;
  bool no_auth = false;
  std::string team;
  int workers = 0;
  std::optional<Seconds> timeout;
};

struct Reporting {
  std::filesystem::path report;
  std::filesystem::path trace;
  bool quiet = false;
};

struct CompileArguments {
  std::vector<std::filesystem::path> inputs;
  Overrides overrides;
  FarmArguments farm;
  BuildOptions build;
  Reporting reporting;
  RemoteArguments remote;
  AssessOptions assess;
};

struct TuneArguments {
  TuneOptions options;
  std::map<std::string, int64_t> sizes;  // Of open dimensions.
};

struct DiffArguments {
  std::filesystem::path old;
  std::filesystem::path fresh;
  CompareOptions options;
  std::filesystem::path junit;
  std::filesystem::path markdown;
};

struct FetchArguments {
  std::string name;
  std::string target;
  std::filesystem::path output;
  std::vector<std::filesystem::path> reuse;
  std::vector<std::filesystem::path> trusted;
};

struct RunArguments {
  std::filesystem::path bundle;
  std::map<std::string, std::filesystem::path> inputs;
  int threads = 0;
  uint64_t seed = 0;
  std::filesystem::path output_folder;
  std::vector<std::filesystem::path> trusted;
  // For `bench`.
  InputShapes sizes;
  int runs = 0;  // 0 means as many as fit in about a second.
  bool json = false;
  bool profile = false;
};

// What is not given has the coordinator's own default.
struct CoordinatorArguments {
  std::filesystem::path store;
  std::string listen;
  std::string http;
  bool no_auth = false;
  std::optional<Seconds> keep;
  std::optional<Seconds> job_timeout;
  std::optional<Seconds> lease;
  std::optional<int> tries;
  RemoteArguments remote;
};

struct WorkerArguments {
  FarmArguments farm;
  std::vector<std::string> targets;
  std::vector<std::string> runs;
  bool no_measure = false;
  uint64_t job_memory = uint64_t{4} << 30;
  std::optional<Seconds> idle;
  std::filesystem::path ready_file;
};

struct SlurmArguments {
  WorkerArguments worker;
  int workers = 0;
  Seconds time = std::chrono::hours(4);
  Seconds drain = std::chrono::minutes(2);
  std::string partition;
  std::string account;
  std::vector<std::string> options;  // For sbatch.
  std::filesystem::path logs = ".";
  std::filesystem::path program;  // Empty means this one.
  bool measure = false;
  bool print = false;
};

// The number of this release.
const char* Version();

int RunCommandLine(int argc, char** argv);

int CompileCommand(const CompileArguments& arguments);
int TuneCommand(const TuneArguments& arguments, const CompileArguments& compile);
int CheckCommand(CompileArguments compile, const RunArguments& run);
// Prints the groups, or draws them if `picture` is not empty.
int ExplainCommand(const CompileArguments& arguments, const std::filesystem::path& picture,
                   const std::filesystem::path& against);
int DiffCommand(const DiffArguments& arguments);
int OpsCommand(bool markdown);
int RunCommand(const RunArguments& arguments);
int BenchCommand(const RunArguments& arguments);
int InspectCommand(const RunArguments& arguments);

int PublishCommand(const FarmArguments& farm, const RemoteArguments& remote,
                   const std::vector<std::filesystem::path>& bundles, const std::string& tag);
int FetchCommand(const FarmArguments& farm, const RemoteArguments& remote,
                 const FetchArguments& arguments);
int ListTagsCommand(const FarmArguments& farm, const std::string& prefix, bool history, bool json);
// `to` is one tag, or the digests of some bundles.
int MoveTagCommand(const FarmArguments& farm, const std::string& tag,
                   const std::vector<std::string>& to);
int RollBackTagCommand(const FarmArguments& farm, const std::string& tag);
int RemoveTagCommand(const FarmArguments& farm, const std::string& tag);
// With no output, in place.
int SignCommand(const std::filesystem::path& bundle, const std::filesystem::path& key,
                const std::filesystem::path& output);

int SubmitCommand(const CompileArguments& arguments, const std::string& only_failed);
int WaitCommand(const CompileArguments& arguments, const std::string& id);
int StatusCommand(const FarmArguments& farm, const std::string& id, bool json);
int CancelCommand(const FarmArguments& farm, const std::string& id, bool forget);
int TraceCommand(const FarmArguments& farm, const std::string& id,
                 const std::filesystem::path& file);
int ReplayCommand(const std::filesystem::path& file);

int CoordinatorCommand(const CoordinatorArguments& arguments);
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
int BackupCommand(const FarmArguments& farm, const std::filesystem::path& backups);
int RestoreCommand(const FarmArguments& farm, const std::filesystem::path& backups);
int ExportCommand(const FarmArguments& farm, const std::filesystem::path& file,
                  const std::filesystem::path& signing_key, bool references);
int ImportCommand(const FarmArguments& farm, const std::filesystem::path& file,
                  const std::vector<std::filesystem::path>& trusted, bool unsigned_too);

// What several share. Failed models are reported on standard error.
std::vector<Request> RequestsOf(const CompileArguments& arguments);
BuildOptions BuildOptionsOf(const CompileArguments& arguments);
Report CompileRequests(const std::vector<Request>& requests, const CompileArguments& arguments);
void WarnOfUnusedNames(const std::vector<std::string>& names);
int StatusOf(const Error& error);
int StatusOf(const Report& report);

std::filesystem::path StoreOrDefault(const std::filesystem::path& store);
// Those of the targets that this machine's CPU or GPU is, and does not merely run.
std::vector<std::string> MeasuredHere(std::vector<std::string> targets);
// Throws a UsageError, or one for the key file.
FarmSettings SettingsOf(const FarmArguments& arguments);
// The same, but a mistyped folder does not pass for an empty store in good order.
FarmSettings OfExistingStore(const FarmArguments& arguments);

// Runs `read`, for which any error is one of usage.
template <typename Read>
auto AsUsage(const Read& read) try {
  return read();
} catch (...) {
  throw UsageError(CurrentError().what());
}

Arrays ReadInputs(const RunArguments& arguments);

}  // namespace kiln
