#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "worker/worker_settings.h"

namespace kiln {

// Keeps a number of worker processes alive, and tells the coordinator of their ends over
// `connection`. They die with this object, or with the thread that started them.
class WorkerPool {
 public:
  // This process must be the `kiln` command.
  WorkerPool(WorkerSettings settings, int size, Connection& connection);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  // Replaces the workers that have died, and returns why each did. Never blocks.
  std::vector<std::string> Supervise();
  // Each leaves after the job in hand, and none is replaced.
  void Drain();
  // Says that they are about to be killed, so that their jobs lose no try.
  void Disown();

  bool empty() const { return workers_.empty(); }

 private:
  void Start();
  void Report(const std::string& worker, const std::string& cause);
  std::string CauseOf(int status) const;

  WorkerSettings settings_;
  size_t size_;
  Connection& connection_;
  std::map<pid_t, std::string> workers_;
};

}  // namespace kiln
