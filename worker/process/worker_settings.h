#pragma once

#include <csignal>
#include <cstdint>
#include <string>
#include <vector>

#include "protocol/transport/connection.h"

namespace kiln::worker {

// What a pool passes to each of its worker processes.
struct WorkerSettings {
  protocol::Route route;
  std::vector<std::string> targets;   // The targets to compile for. Empty means all.
  uint64_t job_memory = 0;            // The limit on resident bytes, or 0 for none.
  std::vector<std::string> runs;      // The targets whose bundles it checks and times.
  std::vector<std::string> measures;  // The targets whose tuning candidates it measures.
};

// The subcommand of `kiln` that a pool starts. Its arguments are the worker's name, the pool's
// process id, the endpoint, the memory limit, `runs` and `measures` as comma-separated lists, and
// then one argument for each of `targets`.
inline constexpr const char* kWorkerSubcommand = "worker-process";
// The environment variable that holds the route's three keys, concatenated. Other users can read a
// process's arguments, but not its environment.
inline constexpr const char* kWorkerKeysVariable = "KILN_WORKER_KEYS";

// A worker process with a job sends this to its pool now and then. By default it is ignored.
inline constexpr int kBusySignal = SIGURG;

// The exit statuses of a worker process.
enum WorkerExit : uint8_t { kDrained = 0, kRefused = 3, kOutOfTime = 10, kOutOfMemory = 11 };

}  // namespace kiln::worker
