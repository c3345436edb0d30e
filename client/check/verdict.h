#pragma once

// Sums up the comparisons of a model's outputs as one result.

#include <vector>

#include "client/check/check.h"
#include "client/report/report.h"

namespace kiln::client {

// Adds the comparisons of one test case to `check`, which keeps the worst of all that it has been
// given. `test` is the case's name, and `against` is where the expected outputs came from.
void AddToVerdict(const std::vector<OutputCheck>& outputs, const std::string& test,
                  const std::string& against, CheckResult& check);
// Replaces `check` by `other` if that has been run, and is the worse of the two.
void KeepWorse(const CheckResult& other, CheckResult& check);

// Records an error. It counts as a failure only if the model or its data is at fault. If no machine
// could do the run, the run has neither failed nor passed.
void NoteRunError(const Error& error, RunResult& run);

}  // namespace kiln::client
