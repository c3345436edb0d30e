#pragma once

#include <string>
#include <vector>

#include "artifacts/tuning_set.h"
#include "tools/client/request.h"

namespace kiln {

struct ExplainedGroup {
  std::string key;     // Of its kernel, in the store.
  std::string kernel;  // Its name in bundles and dumps.
  std::string origin;
  std::string operations;
  std::string results;
  std::string boundary;
  std::vector<size_t> producers;  // The groups whose results it reads.
  std::string job;                // A canonical CompileJob.
  std::string since;              // How its kernel stands to an earlier build's, or empty.
};

// Plans the model, compiling nothing. The groups are in the order of the launch plan.
std::vector<ExplainedGroup> Explain(const Request& request, const TuningSet& tuning = {});

std::string ExplanationText(const std::vector<ExplainedGroup>& groups);
// One box under the other, with an arc for each value that passes between two.
std::string ExplanationSvg(const std::vector<ExplainedGroup>& groups);

}  // namespace kiln
