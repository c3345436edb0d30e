#pragma once

// The keys of jobs and of what the store holds. Jobs are canonical messages.

#include <string>
#include <string_view>

#include "artifacts/digest.h"

namespace kiln {

Digest PlanKey(const std::string& compiler, std::string_view plan_job);
Digest KernelKey(const std::string& compiler, std::string_view compile_job);
// A manifest is a function of the plan job alone.
Digest ManifestKey(const std::string& compiler, std::string_view plan_job);

// The group alone names a kernel, so the name is the same whatever the target and the options are.
std::string KernelName(std::string_view compile_job);

}  // namespace kiln
