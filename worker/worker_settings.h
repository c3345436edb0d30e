#pragma once

#include <csignal>
#include <cstdint>
#include <string>
#include <vector>

#include "protocol/connection.h"

namespace kiln {

struct WorkerSettings {
  Route route;
  std::vector<std::string> targets;   // Empty means all that this Kiln has.
  uint64_t job_memory = 0;            // Resident bytes. 0 means no limit.
  std::vector<std::string> runs;      // The targets whose bundles it checks and times.
  std::vector<std::string> measures;  // Those whose candidates it measures for tuning.
};

// The subcommand of `kiln` that a pool starts. Its arguments are the worker's name, the pool's
// process id, the endpoint, the memory limit, the targets that it runs and those that it measures,
// each with commas between, and those that it compiles for.
inline constexpr const char* kWorkerSubcommand = "worker-process";
// The three keys of the route, joined. Unlike arguments, other users cannot read it.
inline constexpr const char* kWorkerKeysVariable = "KILN_WORKER_KEYS";

// A worker process with a job sends this to its pool now and then. By default it is ignored.
inline constexpr int kBusySignal = SIGURG;

// How a worker process ends of its own accord.
enum WorkerExit : uint8_t { kDrained = 0, kRefused = 3, kOutOfTime = 10, kOutOfMemory = 11 };

}  // namespace kiln
