#pragma once

// Runs `kiln compile --check` and `--bench`, and prints their results.

#include "tools/cli/commands.h"

namespace kiln::cli {

// Checks and times the models one after another, so that none disturbs another's timing. It records
// each outcome in `report`, and prints it on standard error.
void AssessAll(const std::vector<client::Request>& requests, const CompileArguments& arguments,
               client::Report& report);

// Returns a line that counts the checks by their outcome, or an empty string if no check was asked
// for.
std::string AssessmentSummary(const client::Report& report);

}  // namespace kiln::cli
