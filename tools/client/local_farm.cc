#include "tools/client/local_farm.h"

#include "coordinator/server.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kMaintenanceInterval(20);
constexpr int kMostLossesPerWorker = 50;

}  // namespace

LocalFarm::LocalFarm(const std::filesystem::path& store, int workers,
                     std::vector<std::string> measures)
    : lock_(store),
      connection_({lock_.endpoint()}, PeerName("client")),
      workers_({.route = {lock_.endpoint()}, .measures = std::move(measures)}, workers,
               connection_),
      most_losses_(kMostLossesPerWorker * (workers + 1)) {}

LocalFarm::~LocalFarm() = default;

void LocalFarm::Maintain() {
  if (Clock::now() < next_maintenance_) return;
  for (const std::string& cause : workers_.Supervise()) {
    if (++fruitless_losses_ > most_losses_)
      throw Transient("workers keep dying; of the last one, ", cause);
  }
  if (!server_ && lock_.TryTake()) server_ = std::make_unique<Server>(lock_, ServerSettings());
  if (server_) server_->CheckHealth();
  next_maintenance_ = Clock::now() + kMaintenanceInterval;
}

void LocalFarm::Leave() {
  if (!server_) workers_.Disown();
}

}  // namespace kiln
