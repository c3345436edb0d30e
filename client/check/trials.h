#pragma once

// A trial runs bundles on given inputs, to get their outputs or their times. These functions
// prepare one, and have a worker run it.

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "client/build/request.h"
#include "client/check/test_cases.h"
#include "client/report/report.h"
#include "client/rpc/farm.h"
#include "worker/jobs/trial.h"

namespace kiln::client {

// Returns a serialised Trial with the inputs of `cases`. `outputs` and `times` say what it should
// return, and `target` which code of a universal bundle it runs.
std::string TrialOf(std::span<const TestCase> cases, int threads, bool outputs, bool times,
                    const std::string& target);

// Runs a trial on a worker, and returns a serialised TrialResult. The weights are uploaded only if
// a worker that the team trusts can run the target; otherwise it throws an unsupported error.
std::string RunTrialOnFarm(const Request& request, const compiler::ModelFile& model,
                           const ModelResult& compiled, const std::string& trial, Farm& farm);

// Throws an invalid-input error if there are no values.
double MedianOf(std::vector<double> values);

}  // namespace kiln::client
