#pragma once

#include <string>
#include <string_view>

#include "protocol/schema/jobs.capnp.h"

namespace kiln::protocol {

// Returns the name that the kernel of a serialised CompileJob has in bundles, reports and dumps. It
// depends only on the fusion group, so it is the same for every target and all options.
std::string KernelName(std::string_view compile_job);

// Returns where a kernel's schedule comes from: "rules", "none", or "tuned" and the start of a
// digest.
std::string ScheduleSourceOf(schema::CompileJob::Reader job);

// Returns why a kernel of a plan has slower code than it should, or an empty string. `of_schedule`
// is the reason that compiling the kernel gave, if any.
std::string FallbackOf(schema::Plan::Reader plan, uint32_t kernel, const std::string& of_schedule);

}  // namespace kiln::protocol
