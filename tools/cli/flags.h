#pragma once

// The flags of the `kiln` command. CLI11 is slow to compile, so few files include this.

#include <CLI/CLI.hpp>
#include <any>
#include <deque>
#include <functional>

#include "tools/cli/commands.h"

namespace kiln::cli {

// Runs a subcommand, and returns its exit status.
using Action = std::function<int()>;

// A subcommand, as --help shows it.
struct Subcommand {
  std::string name;
  std::string help;
  std::vector<std::string> examples;
};

// The parser of the `kiln` command. It owns the values that the flags are parsed into.
class CommandLine {
 public:
  CommandLine();

  // Adds a subcommand under `parent`, or at the top if that is null. With a null action, it only
  // groups other subcommands.
  CLI::App& Add(const Subcommand& subcommand, Action action, CLI::App* parent = nullptr);
  // Returns a new variable for a flag's value, which lives as long as this object.
  template <typename T>
  T& Value(T initial = {}) {
    return values_.emplace_back().emplace<T>(std::move(initial));
  }
  // Parses the arguments, runs the chosen subcommand, and returns the exit status.
  int Run(int argc, char** argv);

  CLI::App& root() { return app_; }

  CompileArguments compiling;
  RunArguments running;

 private:
  CLI::App app_;
  Action chosen_;
  std::deque<std::any> values_;
};

// Makes a CLI11 validator from a function that throws an Error for a bad value.
CLI::Validator Checked(const std::function<void(const std::string&)>& check);
// Parses a percentage, so that "5%" gives 0.05. Throws an invalid-input error if it is malformed or
// negative.
double ShareOf(const std::string& text);
// Adds a flag that takes a duration such as 90s or 8h, of at least `least` seconds.
void AddDuration(CLI::App& command, const std::string& flag,
                 std::function<void(client::Seconds)> set, double least, const std::string& help);
template <typename Duration>
void AddDuration(CLI::App& command, const std::string& flag, Duration& value, double least,
                 const std::string& help) {
  AddDuration(command, flag, std::function([&value](client::Seconds given) { value = given; }),
              least, help);
}
CLI::Option* AddSize(CLI::App& command, const std::string& flag, uint64_t& bytes,
                     const std::string& help);
CLI::Option* AddStoreFlag(CLI::App& command, std::filesystem::path& store);
// Adds --farm, --key and --no-auth, and returns the --farm option.
CLI::Option* AddRouteFlags(CLI::App& command, FarmArguments& arguments);
void AddJobsFlag(CLI::App& command, int& workers, const std::string& help);
// Adds a subcommand that has the flags for reaching a farm.
CLI::App& AddFarmCommand(CommandLine& command_line, const Subcommand& subcommand, Action action,
                         CLI::App* parent = nullptr);
// Adds a repeatable flag that takes NAME=VALUE. `add` stores a pair, and returns false if the name
// was given before, which is an error.
void AddPairs(CLI::App& command, const std::string& flag, const std::string& form,
              const std::string& help,
              const std::function<bool(const std::string&, const std::string&)>& add);

// Adds INPUT and the flags that say how to compile it, and returns the INPUT option.
CLI::Option& AddCompilerFlags(CLI::App& command, CompileArguments& arguments);
void AddFarmFlags(CLI::App& command, FarmArguments& arguments, bool brings_workers = false);
void AddBuildFlags(CLI::App& command, client::BuildOptions& options,
                   const std::string& default_priority);
void AddPriorityFlag(CLI::App& command, client::BuildOptions& options,
                     const std::string& by_default);
void AddTuningFlag(CLI::App& command, client::BuildOptions& options);
void AddBudgetFlag(CLI::App& command, client::Seconds& budget);
// Adds --report and --html.
void AddReportFlags(CLI::App& command, Reporting& reporting);
void AddWaitingFlags(CLI::App& command, CompileArguments& arguments);

// What a command can write to a remote cache, which decides the flag that it gets for turning
// writes on.
enum class RemoteWrites : uint8_t { kNothing, kKernels, kBundles };
void AddTimeoutFlag(CLI::App& command, FarmArguments& arguments);
void AddEngineFlags(CLI::App& command, EngineArguments& arguments);
void AddRemoteFlags(CLI::App& command, client::RemoteArguments& arguments,
                    RemoteWrites writes = RemoteWrites::kKernels);
CLI::Option* AddTrustFlag(CLI::App& command, std::vector<std::filesystem::path>& keys,
                          const std::string& help);

// The first is --shared-weights for a command that writes bundles, and the second for one that
// reads them.
CLI::Option* AddSharedWeightsFlag(CLI::App& command, std::filesystem::path& folder);
void AddWeightsOverride(CLI::App& command, std::filesystem::path& folder);
// Adds the flags for checkpoints, adapters and universal bundles.
void AddVariantFlags(CLI::App& command, client::Choices& choices);

void AddWeightCommands(CommandLine& command_line);
void AddModelCommands(CommandLine& command_line);
void AddServiceCommands(CommandLine& command_line);
void AddCompletionCommands(CommandLine& command_line);
void AddSharingCommands(CommandLine& command_line, CLI::App& keys, CLI::App& store);

}  // namespace kiln::cli
