#pragma once

// The flags of the `kiln` command. CLI11 is slow to compile, so only two files include this.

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

  CompileArguments compiling;
  RunArguments running;

 private:
  CLI::App app_;
  Action chosen_;
  std::deque<std::any> values_;
};

// Returns the INPUT option.
CLI::Option& AddCompilerFlags(CLI::App& command, CompileArguments& arguments);
void AddFarmFlags(CLI::App& command, FarmArguments& arguments, bool brings_workers = false);
void AddBuildFlags(CLI::App& command, BuildOptions& options, const std::string& default_priority);
void AddWaitingFlags(CLI::App& command, CompileArguments& arguments);

void AddModelCommands(Menu& menu);

}  // namespace kiln
