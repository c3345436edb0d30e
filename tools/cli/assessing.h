#pragma once

// `kiln compile --check` and `--bench`.

#include "tools/cli/commands.h"

namespace kiln {

// One model after the other, so that none disturbs another's timing. Says how each went.
void AssessAll(const std::vector<Request>& requests, const CompileArguments& arguments,
               Report& report);

// A line of counts, or nothing if no check was asked for.
std::string AssessmentSummary(const Report& report);

}  // namespace kiln
