#include "tools/client/local_farm.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>

namespace kiln {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kMaintenanceInterval(20);
constexpr int kMostUnansweredPings = 3000;  // A minute.
constexpr int kMostLossesPerWorker = 50;
constexpr std::chrono::milliseconds kLongestFarewell(200);

kj::AutoCloseFd Open(const fs::path& store, const char* name, int flags) {
  std::error_code error;
  fs::create_directories(store, error);
  kj::AutoCloseFd file(open((store / name).c_str(), flags | O_CLOEXEC, 0666));
  if (file.get() < 0)
    throw Transient("cannot open the store ", store.string(), ": ",
                    error ? error.message() : ErrnoText());
  return file;
}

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

// A socket's path holds only 107 bytes, so it goes through the folder's descriptor.
LocalFarm::LocalFarm(const fs::path& store, const fs::path& program, int workers)
    : store_(store),
      folder_(Open(store, ".", O_RDONLY | O_DIRECTORY)),
      lock_(Open(store, "owner.lock", O_RDWR | O_CREAT)),
      endpoint_(Cat("ipc:///proc/", getpid(), "/fd/", folder_.get(), "/coordinator.socket")),
      workers_(program, endpoint_, workers),
      socket_(Socket::Connect(endpoint_, Cat("client-", RandomId()))),
      most_losses_(kMostLossesPerWorker * (workers + 1)) {
  Maintain();
}

// Another command's jobs may be with our workers, and their end must not count against those.
LocalFarm::~LocalFarm() try {
  if (server_) return;
  for (const std::string& worker : workers_.names()) ReportLoss(worker, "");
  socket_.FlushOnClose(kLongestFarewell);
} catch (...) {
  return;
}

void LocalFarm::Send(Draft<schema::ToCoordinator>& message) { socket_.Send(Versioned(message)); }

void LocalFarm::Ping() {
  Draft<schema::ToCoordinator> ping;
  Send(ping);
}

void LocalFarm::ReportLoss(const std::string& worker, const std::string& cause) {
  Draft<schema::ToCoordinator> message;
  auto loss = message->initWorkerLost();
  loss.setWorker(worker);
  loss.setCause(cause);
  Send(message);
}

void LocalFarm::Maintain() {
  for (const WorkerPool::Loss& loss : workers_.Supervise()) {
    if (++fruitless_losses_ > most_losses_)
      throw Transient("workers keep dying; of the last one, ", loss.cause);
    ReportLoss(loss.worker, loss.cause);
  }
  if (server_) {
    server_->CheckHealth();
  } else if (flock(lock_.get(), LOCK_EX | LOCK_NB) == 0) {
    server_.emplace(store_ / "db", endpoint_);
  } else if (errno != EWOULDBLOCK) {
    throw Transient("cannot lock the store ", store_.string(), ": ", ErrnoText());
  }
  if (++unanswered_pings_ > kMostUnansweredPings) {
    throw Transient("the process that has the store ", store_.string(),
                    " does not answer; it may be stopped, or on another machine");
  }
  Ping();
  next_maintenance_ = Clock::now() + kMaintenanceInterval;
}

std::optional<std::string> LocalFarm::Receive() {
  if (Clock::now() >= next_maintenance_) Maintain();
  std::optional<Received> received = socket_.Receive(kMaintenanceInterval);
  if (!received) return std::nullopt;
  unanswered_pings_ = 0;
  const Parsed<schema::FromCoordinator> message(received->bytes);
  if (message->getVersion() != schema::PROTOCOL_VERSION) {
    throw Transient("the store ", store_.string(),
                    " is in use by a Kiln that speaks protocol version ", message->getVersion());
  }
  if (!message->isPong()) fruitless_losses_ = 0;
  return std::move(received->bytes);
}

}  // namespace kiln
