#pragma once

// Getting a Trial done, here or on a worker. Each returns a TrialResult, and throws an unsupported
// error if there is no machine for it.

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "tools/client/farm.h"
#include "tools/client/report.h"
#include "tools/client/request.h"
#include "tools/client/test_cases.h"

namespace kiln {

// The subcommand of `kiln` that RunTrialHere starts.
inline constexpr const char* kTrialSubcommand = "trial-process";

std::string TrialOf(std::span<const TestCase> cases, int threads, bool outputs, bool times);

// In a child process, so that a bundle that crashes or hangs is an error like any other.
std::string RunTrialHere(const std::vector<std::filesystem::path>& bundles,
                         const std::string& trial);
// The life of that child, given the arguments after its subcommand.
int RunTrialProcess(std::span<char*> arguments);

// The weights leave only if a worker that the team trusts can run the target.
std::string RunTrialOnFarm(const Request& request, const ModelFile& model,
                           const ModelResult& compiled, const std::string& trial, Farm& farm);

double MedianOf(std::vector<double> values);

}  // namespace kiln
