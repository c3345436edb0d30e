#pragma once

// The subcommands of `kiln`. Each returns the exit status, or throws.

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tools/client/check.h"
#include "tools/client/inputs.h"
#include "tools/client/report.h"

namespace kiln {

enum ExitStatus : uint8_t { kSuccess = 0, kModelFailed = 1, kWrongUsage = 2, kFarmFailed = 3 };

// Ends the command with kWrongUsage.
class UsageError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct CompileArguments {
  std::vector<std::filesystem::path> inputs;
  Overrides overrides;
  std::filesystem::path store;  // Empty means the default.
  int workers = 1;
  std::filesystem::path report;
  bool quiet = false;
};

struct RunArguments {
  std::filesystem::path bundle;
  std::map<std::string, std::filesystem::path> inputs;
  int threads = 0;
  uint64_t seed = 0;
  std::filesystem::path output_folder;
  // For `bench`.
  InputShapes sizes;
  int runs = 0;  // 0 means as many as fit in about a second.
  bool json = false;
  bool profile = false;
};

int CompileCommand(const CompileArguments& arguments);
int CheckCommand(CompileArguments compile, const RunArguments& run);
// Prints the groups, or draws them if `picture` is not empty.
int ExplainCommand(const CompileArguments& arguments, const std::filesystem::path& picture);
int OpsCommand(bool markdown);
int RunCommand(const RunArguments& arguments);
int BenchCommand(const RunArguments& arguments);
int InspectCommand(const std::filesystem::path& path);

// What `compile` and `check` share. Failed models are reported on standard error.
std::vector<Request> RequestsOf(const CompileArguments& arguments);
Report CompileRequests(const std::vector<Request>& requests, const CompileArguments& arguments);
int StatusOf(const Report& report);

Arrays ReadInputs(const RunArguments& arguments);

}  // namespace kiln
