#pragma once

#include <vector>

#include "coordinator/metrics.h"
#include "coordinator/scheduler/scheduler.h"

namespace kiln::coordinator {

// Writes the workers, in groups that are alike, and the pools in which tries have failed.
void WriteWorkers(const Scheduler& scheduler, schema::Overview::Builder out);

// Returns the hosts on which tries have failed.
std::vector<Metrics::Host> FailingHosts(const Scheduler& scheduler);

}  // namespace kiln::coordinator
