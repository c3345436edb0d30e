#pragma once

#include <kj/io.h>

#include <chrono>
#include <filesystem>
#include <optional>

#include "coordinator/server.h"
#include "protocol/socket.h"
#include "worker/worker_pool.h"

namespace kiln {

// The store under the XDG cache folder.
std::filesystem::path DefaultStore();

// The farm of all the commands on this machine that use one store. Whichever holds the store's lock
// runs the coordinator, and another takes over when it goes. Each brings its own workers. Failures
// are transient errors.
class LocalFarm {
 public:
  // `program` is the `kiln` command.
  LocalFarm(const std::filesystem::path& store, const std::filesystem::path& program, int workers);
  ~LocalFarm();

  // Messages to a coordinator that has gone are lost. Its successor has another incarnation.
  void Send(Draft<schema::ToCoordinator>& message);
  // Waits a moment for a FromCoordinator, and looks after the farm. Call it often.
  std::optional<std::string> Receive();

 private:
  void Maintain();
  void ReportLoss(const std::string& worker, const std::string& cause);
  void Ping();

  std::filesystem::path store_;
  kj::AutoCloseFd folder_;
  kj::AutoCloseFd lock_;
  std::string endpoint_;
  std::optional<Server> server_;
  WorkerPool workers_;
  Socket socket_;
  std::chrono::steady_clock::time_point next_maintenance_;
  int unanswered_pings_ = 0;
  int fruitless_losses_ = 0;
  int most_losses_;
};

}  // namespace kiln
