#include "coordinator/server.h"

#include <pthread.h>

#include <atomic>
#include <future>
#include <mutex>

#include "base/log.h"

namespace kiln::coordinator {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kLongestPause(30);
// While there is long work on the store, messages get this long between two of its slices.
constexpr std::chrono::milliseconds kMessagesTurn(2);

}  // namespace

class Server::Loop {
 public:
  Loop(const StoreLock& lock, const ServerSettings& settings)
      : coordinator_(
            lock.folder(), settings.coordinator,
            [this](const std::string& peer, std::string message) {
              return listener_.Send(peer, std::move(message));
            },
            [this] { listener_.Wake(); }) {
    listener_.ListenInFolder(lock.endpoint());
    if (settings.listen) endpoint_ = Listen(settings.listen->Endpoint(), settings.check_keys);
    thread_ = std::async(std::launch::async, [this, finish = settings.finishes_collecting] {
      pthread_setname_np(pthread_self(), "kiln-loop");
      while (!stopping_) Turn();
      if (!finish) return;
      Tick();
      while (coordinator_.is_removing()) Turn();
    });
  }

  ~Loop() {
    stopping_ = true;
    listener_.Wake();
    thread_.wait();
  }

  const std::string& endpoint() const { return endpoint_; }

  void CheckHealth() const {
    if (thread_.wait_for(Clock::duration::zero()) == std::future_status::ready) thread_.get();
  }

  Metrics metrics() const {
    const std::scoped_lock lock(mutex_);
    Metrics metrics = metrics_;
    if (Clock::now() - ticked_ > kLongestPause)
      metrics.trouble = "the coordinator is not answering";
    return metrics;
  }

  std::string Query(const StatusQuery& query) {
    const auto task = std::make_shared<std::packaged_task<std::string()>>(
        [this, query] { return coordinator_.Query(query); });
    std::future<std::string> answer = task->get_future();
    coordinator_.mailbox().Post([task] { (*task)(); });
    if (answer.wait_for(kLongestPause) != std::future_status::ready)
      throw Transient("the coordinator is not answering");
    return answer.get();
  }

 private:
  std::string Listen(const std::string& endpoint, bool check_keys) {
    if (!check_keys) return listener_.ListenOnLoopback(endpoint);
    return listener_.ListenWithKeys(endpoint, coordinator_.access().FarmKeys().secret_key,
                                    [this](const std::string& key) {
                                      const bool admitted = coordinator_.access().Admits(key);
                                      if (!admitted)
                                        LogWarning("key refused", {{"public_key", key}});
                                      return admitted;
                                    });
  }

  void Tick() {
    coordinator_.Tick();
    Metrics metrics = coordinator_.metrics();
    const std::scoped_lock lock(mutex_);
    metrics_ = std::move(metrics);
    ticked_ = Clock::now();
    // Ticks keep pace with the clock, but those that were missed in a long pause are not made up.
    next_tick_ =
        std::max(next_tick_ + Coordinator::kTickInterval, ticked_ + Coordinator::kTickInterval / 2);
  }

  void Turn() {
    const Clock::time_point start = Clock::now();
    if (start >= next_tick_) Tick();
    const bool has_slices = coordinator_.has_slices();
    const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(
        has_slices ? Clock::duration() : next_tick_ - start);
    do {
      std::optional<protocol::Received> received = listener_.Receive(timeout);
      if (!received) break;
      coordinator_.Receive(std::move(*received));
    } while (has_slices && Clock::now() - start < kMessagesTurn);
    coordinator_.DrainMailbox();
    coordinator_.Step();
  }

  protocol::Listener listener_;
  Coordinator coordinator_;
  std::string endpoint_;
  mutable std::mutex mutex_;
  Metrics metrics_;
  Clock::time_point ticked_ = Clock::now();
  Clock::time_point next_tick_;
  std::atomic<bool> stopping_ = false;
  std::shared_future<void> thread_;
};

Server::Server(const StoreLock& lock, const ServerSettings& settings)
    : loop_(std::make_unique<Loop>(lock, settings)) {}
Server::~Server() = default;

const std::string& Server::endpoint() const { return loop_->endpoint(); }
void Server::CheckHealth() const { loop_->CheckHealth(); }
Metrics Server::metrics() const { return loop_->metrics(); }
std::string Server::Query(const StatusQuery& query) const { return loop_->Query(query); }

}  // namespace kiln::coordinator
