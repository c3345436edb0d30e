#pragma once

#include <string_view>

#include "protocol/schema/outcome.h"
#include "protocol/transport/connection.h"

namespace kiln::worker {

// Runs a serialised TrialJob, and returns a serialised TrialResult or an error. It reads the
// weights and the inputs from the coordinator, which serves them to the holder of `lease`.
protocol::Outcome RunTrialJob(const protocol::Route& route, uint64_t lease, std::string_view input);

}  // namespace kiln::worker
