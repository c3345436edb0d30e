#pragma once

#include <chrono>
#include <filesystem>
#include <memory>

#include "coordinator/store_lock.h"
#include "worker/worker_pool.h"

namespace kiln {

class Server;

// A command's part in the farm of all those on this machine that use one store. Whichever holds the
// store's lock runs the coordinator, and another takes over when it goes. Each brings its own
// workers. Failures are transient errors.
class LocalFarm {
 public:
  LocalFarm(const std::filesystem::path& store, int workers, std::vector<std::string> measures);
  ~LocalFarm();

  Connection& connection() { return connection_; }
  // Call it often.
  void Maintain();
  // Shows that the workers are of some use, however many have died.
  void NoteResult() { fruitless_losses_ = 0; }
  // Another command's jobs may be with our workers, and their end must not count against those.
  void Leave();

 private:
  StoreLock lock_;
  std::unique_ptr<Server> server_;
  Connection connection_;
  WorkerPool workers_;
  std::chrono::steady_clock::time_point next_maintenance_;
  int fruitless_losses_ = 0;
  int most_losses_;
};

}  // namespace kiln
