#include "client/local/local_farm.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "artifacts/store/store.h"
#include "base/system.h"
#include "coordinator/server.h"
#include "coordinator/storage/store_lock.h"
#include "worker/process/worker_pool.h"

namespace kiln::client {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kMaintenanceInterval(20);
constexpr int kMaxLossesPerWorker = 50;
// An owner that has been silent for the first time is looked for. If it is stopped or out of sight,
// a command that can use another store waits the second time more, and one that has only just begun
// waits the third. No owner may be silent for longer than the last.
constexpr std::chrono::seconds kSilenceBeforeLooking(1);
constexpr std::chrono::seconds kAbsenceBeforeMoving(1);
constexpr std::chrono::seconds kAbsenceAtStart(4);
constexpr std::chrono::seconds kLongestSilence(60);

// Returns a coordinator for the store, or null if another process has its lock.
std::unique_ptr<coordinator::Server> TryToHost(coordinator::StoreLock& lock) {
  if (!lock.TryTake()) return nullptr;
  return std::make_unique<coordinator::Server>(lock, coordinator::ServerSettings());
}

// This command's part in the farm of one store.
struct Membership {
  Membership(const fs::path& store, const FarmSettings& settings)
      : lock(store),
        // If the socket is there before the connection, that need not wait to try again.
        server(TryToHost(lock)),
        connection({lock.endpoint()}, protocol::PeerName("client")),
        workers({.route = {lock.endpoint()}, .measures = settings.measures}, settings.workers,
                connection) {}

  coordinator::StoreLock lock;
  std::unique_ptr<coordinator::Server> server;
  protocol::Connection connection;
  worker::WorkerPool workers;
  Clock::time_point joined = Clock::now();
};

class LocalFarm : public EmbeddedFarm {
 public:
  explicit LocalFarm(const FarmSettings& settings)
      : settings_(settings),
        member_(std::make_unique<Membership>(settings.store, settings)),
        max_losses_(kMaxLossesPerWorker * (settings.workers + 1)) {}

  ~LocalFarm() noexcept override = default;

  protocol::Connection& connection() override { return member_->connection; }

  std::string OwnerName() const override {
    return Cat(member_->lock.Owner().Name(), ", which has the store ",
               member_->lock.folder().string(), ",");
  }

  void NoteSilence(Clock::duration silence, bool has_answered) override {
    using State = coordinator::StoreOwner::State;
    const Clock::time_point now = Clock::now();
    silence = std::min(silence, now - member_->joined);
    const bool looks = silence >= kSilenceBeforeLooking && !member_->server;
    const State state = looks ? member_->lock.Owner().state : State::kRunning;
    // A container that shares the folder is out of sight too, but its socket works.
    const bool is_absent =
        state == State::kStopped || (state == State::kUnseen && !connection().connected());
    // An absence must last, because there is a short one whenever the store changes hands.
    if (!is_absent) absent_since_.reset();
    if (is_absent && !absent_since_) absent_since_ = now;
    const Clock::duration absence = now - absent_since_.value_or(now);
    const bool moves = settings_.on_other_store && absence >= kAbsenceBeforeMoving;
    if (!moves && (has_answered || absence < kAbsenceAtStart) && silence < kLongestSilence) return;
    const bool is_stopped = state == State::kStopped;
    const std::string trouble = OwnerName() + (is_stopped ? " is stopped" : " does not answer");
    if (moves) return MoveOn(trouble);
    if (is_stopped) throw Transient(trouble, "; resume it or end it");
    throw Transient(trouble, is_absent ? "; a store serves one host at a time" : "");
  }

  void Maintain() override {
    if (Clock::now() < next_maintenance_) return;
    for (const std::string& cause :
         settings_.workers_on_demand ? std::vector<std::string>() : member_->workers.Supervise()) {
      if (++losses_since_result_ > max_losses_)
        throw Transient("workers keep dying; of the last one, ", cause);
    }
    std::unique_ptr<coordinator::Server>& server = member_->server;
    if (!server) server = TryToHost(member_->lock);
    if (server) server->CheckHealth();
    next_maintenance_ = Clock::now() + kMaintenanceInterval;
  }

  void NeedWorkers() override {
    if (!std::exchange(settings_.workers_on_demand, false)) return;
    next_maintenance_ = {};
    Maintain();
  }

  void NoteResult() override { losses_since_result_ = 0; }

  void Leave() override {
    if (!member_->server) member_->workers.Disown();
  }

 private:
  // Joins this host's own store, or a further one if the owner of that cannot answer either. The
  // new coordinator knows no build, so the client starts over as it does after a restart.
  void MoveOn(const std::string& trouble) {
    std::string name = "host-" + HostName();
    std::ranges::replace(name, '/', '_');
    if (++moves_ > 1) name += Cat("+", moves_);
    const fs::path store = settings_.store / name;
    settings_.on_other_store(Cat(trouble, "; going on with the store ", store.string()));
    Leave();
    member_ = std::make_unique<Membership>(store, settings_);
  }

  FarmSettings settings_;
  std::unique_ptr<Membership> member_;
  Clock::time_point next_maintenance_;
  std::optional<Clock::time_point> absent_since_;
  int moves_ = 0;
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

bool HasStore(const fs::path& folder) { return artifacts::HasStore(folder); }

Farm Connect(FarmSettings settings) {
  std::unique_ptr<EmbeddedFarm> local;
  // A new store has no results, so its workers might as well start at once.
  if (settings.route.endpoint.empty() && !HasStore(settings.store))
    settings.workers_on_demand = false;
  if (settings.route.endpoint.empty()) local = std::make_unique<LocalFarm>(settings);
  return Farm(std::move(settings), std::move(local));
}

}  // namespace kiln::client
