#pragma once

#include <string_view>

#include "protocol/connection.h"
#include "protocol/outcome.h"

namespace kiln {

// Does a TrialJob, with the weights and the inputs that the coordinator lends to this lease.
Outcome RunTrialJob(const Route& route, uint64_t lease, std::string_view input);

}  // namespace kiln
