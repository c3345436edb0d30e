#include "client/local/local_farm.h"

#include <cstdlib>

#include "coordinator/server.h"
#include "coordinator/storage/store_lock.h"
#include "worker/process/worker_pool.h"

namespace kiln::client {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kMaintenanceInterval(20);
constexpr int kMaxLossesPerWorker = 50;

class LocalFarm : public EmbeddedFarm {
 public:
  explicit LocalFarm(const FarmSettings& settings)
      : lock_(settings.store),
        connection_({lock_.endpoint()}, protocol::PeerName("client")),
        workers_({.route = {lock_.endpoint()}, .measures = settings.measures}, settings.workers,
                 connection_),
        max_losses_(kMaxLossesPerWorker * (settings.workers + 1)) {}

  ~LocalFarm() noexcept override = default;

  protocol::Connection& connection() override { return connection_; }

  void Maintain() override {
    if (Clock::now() < next_maintenance_) return;
    for (const std::string& cause : workers_.Supervise()) {
      if (++losses_since_result_ > max_losses_)
        throw Transient("workers keep dying; of the last one, ", cause);
    }
    if (!server_ && lock_.TryTake())
      server_ = std::make_unique<coordinator::Server>(lock_, coordinator::ServerSettings());
    if (server_) server_->CheckHealth();
    next_maintenance_ = Clock::now() + kMaintenanceInterval;
  }

  void NoteResult() override { losses_since_result_ = 0; }

  void Leave() override {
    if (!server_) workers_.Disown();
  }

 private:
  coordinator::StoreLock lock_;
  std::unique_ptr<coordinator::Server> server_;
  protocol::Connection connection_;
  worker::WorkerPool workers_;
  Clock::time_point next_maintenance_;
  int losses_since_result_ = 0;
  int max_losses_;
};

}  // namespace

fs::path DefaultStore() {
  // NOLINTBEGIN(concurrency-mt-unsafe): nothing changes the environment.
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  if (cache != nullptr && fs::path(cache).is_absolute()) return fs::path(cache) / "kiln";
  if (home == nullptr || *home == '\0')
    throw Transient("HOME is not set, so there is no default store; give one with --store");
  return fs::path(home) / ".cache/kiln";
}

bool HasStore(const fs::path& folder) { return fs::exists(folder / "db"); }

Farm Connect(FarmSettings settings) {
  std::unique_ptr<EmbeddedFarm> local;
  if (settings.route.endpoint.empty()) local = std::make_unique<LocalFarm>(settings);
  return Farm(std::move(settings), std::move(local));
}

}  // namespace kiln::client
