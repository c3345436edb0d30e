#pragma once

// Runs a coordinator, or a pool of workers, as a service that logs to standard error.

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/local/engines.h"
#include "protocol/transport/connection.h"

namespace kiln::client {

using Seconds = std::chrono::duration<double>;
// Returns whether the service has been asked to stop since the last call.
using StopRequest = std::function<bool()>;

// The flags of `kiln coordinator`. An option that is unset has the coordinator's own default.
struct CoordinatorOptions {
  std::filesystem::path store;
  std::string listen;  // As in tcp://HOST:PORT.
  std::string http;    // As in HOST:PORT, or empty for no dashboard.
  bool no_auth = false;
  std::optional<Seconds> keep;
  std::optional<Seconds> verify_every;
  std::optional<Seconds> job_timeout;
  std::optional<Seconds> lease;
  std::optional<int> tries;
  std::string remote;  // A serialised schema::RemoteCache, or empty for none.
  EngineOptions engines;
  std::optional<Seconds> leader_lease;
};

// Serves the store until it is asked to stop. Throws a transient error if it cannot.
void RunCoordinator(const CoordinatorOptions& options, const StopRequest& stop_requested);

struct WorkerOptions {
  protocol::Route route;
  int processes = 1;
  // The next three lists hold resolved target names, never `host`.
  std::vector<std::string> targets;   // The targets to compile for. Empty means all.
  std::vector<std::string> runs;      // The targets whose bundles it checks and times.
  std::vector<std::string> measures;  // The targets whose tuning candidates it measures.
  uint64_t job_memory = 0;            // In bytes. 0 means no limit.
  std::optional<Seconds> idle;        // The workers leave after this long without a job.
  // Called often, with whether the workers are connected and take jobs.
  std::function<void(bool)> set_ready = [](bool) {};
};

// Keeps the worker processes alive. The first request to stop lets them finish the jobs that they
// hold, and a second one kills them.
void RunWorkers(const WorkerOptions& options, const StopRequest& stop_requested);

// Kiln starts its own program again for workers, trials and measurements. If the arguments are
// those of such a child, this does its work and returns its exit status. Otherwise it returns
// nothing.
std::optional<int> RunAsChildProcess(std::span<char*> arguments);

}  // namespace kiln::client
