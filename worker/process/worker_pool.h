#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "worker/process/worker_settings.h"

namespace kiln::worker {

// Keeps a number of worker processes running, and tells the coordinator over `connection` when one
// dies. They are killed when this object is destroyed, or when the thread that started them ends.
class WorkerPool {
 public:
  // This process must be the `kiln` command.
  WorkerPool(WorkerSettings settings, int size, protocol::Connection& connection);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  // Starts workers until the pool is full, and returns the cause of each death since the last call.
  // It never blocks.
  std::vector<std::string> Supervise();
  // Tells each worker to exit after its current job, and stops replacing workers.
  void Drain();
  // Tells the coordinator that the workers are about to be killed, so that their jobs are not
  // charged an attempt.
  void Disown();

  bool empty() const { return workers_.empty(); }

 private:
  void Start();
  void Report(const std::string& worker, const std::string& cause);
  std::string CauseOf(int status) const;

  WorkerSettings settings_;
  size_t size_;
  protocol::Connection& connection_;
  std::map<pid_t, std::string> workers_;
};

}  // namespace kiln::worker
