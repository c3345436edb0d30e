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

}  // namespace kiln::protocol
