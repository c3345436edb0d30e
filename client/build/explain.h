#pragma once

// The work of `kiln explain`, which describes a model's fusion groups.

#include <string>
#include <vector>

#include "artifacts/store/tuning_set.h"
#include "client/build/request.h"
#include "client/rpc/farm.h"

namespace kiln::client {

// One fusion group of a model.
struct ExplainedGroup {
  std::string key;     // Its kernel's key in the store.
  std::string kernel;  // Its kernel's name in bundles and dumps.
  std::string origin;  // The ONNX nodes that it comes from.
  std::string operations;
  std::string results;            // The types of its results.
  std::string boundary;           // Why the group ends where it does.
  std::vector<size_t> producers;  // The groups whose results it reads.
  std::string job;                // A canonical CompileJob.
  std::string since;     // Whether an earlier build had its kernel. ExplainMisses fills this in.
  std::string fallback;  // Why its kernel has slower code than it should, or empty.
};

// Returns the tuning records that a build would get. `setting` is as in BuildOptions::tuning.
artifacts::TuningSet FetchTuningSet(const std::string& setting, Farm& farm);

// Plans the model in this process, without compiling it, and returns its groups in the order of the
// launch plan. Throws if the model cannot be read or planned.
std::vector<ExplainedGroup> Explain(const Request& request,
                                    const artifacts::TuningSet& tuning = {});

std::string ExplanationText(const std::vector<ExplainedGroup>& groups);
// Draws the groups as a column of boxes, with an arc for each value that passes between two.
std::string ExplanationSvg(const std::vector<ExplainedGroup>& groups);

}  // namespace kiln::client
