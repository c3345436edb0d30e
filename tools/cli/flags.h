#pragma once

// The flags of the `kiln` command. CLI11 is slow to compile, so few files include this.

#include <CLI/CLI.hpp>
#include <any>
#include <deque>
#include <functional>

#include "tools/cli/commands.h"

namespace kiln {

using Action = std::function<int()>;

// A subcommand, as --help shows it.
struct Entrance {
  std::string name;
  std::string help;
  std::vector<std::string> examples;
};

class Menu {
 public:
  Menu();

  // With no action, it only holds other subcommands.
  CLI::App& Add(const Entrance& entrance, Action action, CLI::App* parent = nullptr);
  // A place for a flag's value.
  template <typename T>
  T& Value(T initial = {}) {
    return values_.emplace_back().emplace<T>(std::move(initial));
  }
  int Run(int argc, char** argv);

  CLI::App& root() { return app_; }

  CompileArguments compiling;
  RunArguments running;

 private:
  CLI::App app_;
  Action chosen_;
  std::deque<std::any> values_;
};

// Kiln's own check of a value, as CLI11 wants it.
CLI::Validator Checked(const std::function<void(const std::string&)>& check);
// 0.05 for "5%". Throws an invalid-input error.
double ShareOf(const std::string& text);
void AddDuration(CLI::App& command, const std::string& flag, std::function<void(Seconds)> set,
                 double least, const std::string& help);
template <typename Duration>
void AddDuration(CLI::App& command, const std::string& flag, Duration& value, double least,
                 const std::string& help) {
  AddDuration(command, flag, std::function([&value](Seconds given) { value = given; }), least,
              help);
}
CLI::Option* AddSize(CLI::App& command, const std::string& flag, uint64_t& bytes,
                     const std::string& help);
CLI::Option* AddStoreFlag(CLI::App& command, std::filesystem::path& store);
// Returns the --farm option.
CLI::Option* AddRouteFlags(CLI::App& command, FarmArguments& arguments);
void AddJobsFlag(CLI::App& command, int& workers, const std::string& help);
// A subcommand with the flags that reach a farm.
CLI::App& AddFarmCommand(Menu& menu, const Entrance& entrance, Action action,
                         CLI::App* parent = nullptr);
// A repeatable flag that takes NAME=VALUE. `add` returns whether the name is new.
void AddPairs(CLI::App& command, const std::string& flag, const std::string& form,
              const std::string& help,
              const std::function<bool(const std::string&, const std::string&)>& add);

// Returns the INPUT option.
CLI::Option& AddCompilerFlags(CLI::App& command, CompileArguments& arguments);
void AddFarmFlags(CLI::App& command, FarmArguments& arguments, bool brings_workers = false);
void AddBuildFlags(CLI::App& command, BuildOptions& options, const std::string& default_priority);
void AddPriorityFlag(CLI::App& command, BuildOptions& options, const std::string& by_default);
void AddTuningFlag(CLI::App& command, BuildOptions& options);
void AddBudgetFlag(CLI::App& command, Seconds& budget);
void AddWaitingFlags(CLI::App& command, CompileArguments& arguments);

// What a command may write to a remote cache, if a flag says so.
enum class RemoteWrites : uint8_t { kNothing, kKernels, kBundles };
void AddRemoteFlags(CLI::App& command, RemoteArguments& arguments,
                    RemoteWrites writes = RemoteWrites::kKernels);
CLI::Option* AddTrustFlag(CLI::App& command, std::vector<std::filesystem::path>& keys,
                          const std::string& help);

void AddModelCommands(Menu& menu);
void AddServiceCommands(Menu& menu);
void AddCompletionCommands(Menu& menu);
void AddSharingCommands(Menu& menu, CLI::App& keys, CLI::App& store);

}  // namespace kiln
