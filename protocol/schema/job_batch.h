#pragma once

// A worker whose compile jobs are short gets several in one message, and answers them in one.

#include <functional>
#include <string>
#include <string_view>

#include "protocol/schema/outcome.h"

namespace kiln::protocol {

inline constexpr uint32_t kMaxJobsPerBatch = 32;

// Does a job and those that came with it, and returns the serialised ToCoordinator that answers
// them. If they take much longer than expected, the last ones are left for other workers. The
// answer says how many jobs like these the worker would take at once.
std::string DoJobs(schema::FromCoordinator::Job::Reader job,
                   const std::function<Outcome(std::string_view input)>& work);

}  // namespace kiln::protocol
