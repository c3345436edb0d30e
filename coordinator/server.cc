#include "coordinator/server.h"

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>

#include "base/log.h"

namespace kiln::coordinator {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kLongestPause(30);
constexpr std::chrono::seconds kLongestTakeover(600);
// How long a leader that is asked to stop goes on writing its latest kernels to the bucket.
constexpr std::chrono::seconds kLongestHandover(5);
// While there is long work on the store, messages get this long between two of its slices.
constexpr std::chrono::milliseconds kMessagesTurn(2);

}  // namespace

class Server::Loop {
 public:
  Loop(const StoreLock& lock, const ServerSettings& settings)
      : settings_(settings),
        mailbox_([this] { listener_.Wake(); }),
        member_(
            lock.folder(), settings.member,
            [this](const std::string& peer, std::string message) {
              return listener_.Send(peer, std::move(message));
            },
            [this] { listener_.Wake(); }),
        metrics_(member_.metrics()) {
    listener_.ListenInFolder(lock.endpoint());
    ListenOnceReady();
    thread_ = std::async(std::launch::async, [this] {
      pthread_setname_np(pthread_self(), "kiln-loop");
      while (!stopping_) Turn();
      Finish();
    });
    if (settings.spare_ledger != nullptr)
      lease_keeper_ = std::jthread([this](const std::stop_token& stop) { KeepLease(stop); });
  }

  ~Loop() {
    stopping_ = true;
    listener_.Wake();
    thread_.wait();
  }

  std::string endpoint() const {
    const std::scoped_lock lock(mutex_);
    return endpoint_;
  }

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
    const auto task = std::make_shared<std::packaged_task<std::string()>>([this, query] {
      if (member_.leader() == nullptr) throw Transient(member_.WhyNotLeading());
      return member_.leader()->Query(query);
    });
    std::future<std::string> answer = task->get_future();
    mailbox_.Post([task] { (*task)(); });
    if (answer.wait_for(kLongestPause) != std::future_status::ready)
      throw Transient("the coordinator is not answering");
    return answer.get();
  }

 private:
  void ListenOnceReady() {
    if (!settings_.listen || !endpoint_.empty()) return;
    const std::string wanted = settings_.listen->Endpoint();
    std::string endpoint;
    if (!settings_.check_keys) {
      endpoint = listener_.ListenOnLoopback(wanted);
    } else if (const std::optional<protocol::KeyPair> keys = member_.FarmKeys()) {
      farm_key_ = keys->public_key;
      endpoint = listener_.ListenWithKeys(wanted, keys->secret_key, [this](const std::string& key) {
        const std::optional<bool> admitted = member_.Admits(key);
        if (admitted == false) LogWarning("key refused", {{"public_key", key}});
        return admitted;
      });
    }
    const std::scoped_lock lock(mutex_);
    endpoint_ = endpoint;
  }

  // A socket cannot change its key, so the process must start again after a store has been moved
  // in.
  void RequireSameKey() {
    if (farm_key_.empty() || settings_.member.coordinator.store.ledger == nullptr) return;
    const std::optional<protocol::KeyPair> keys = member_.FarmKeys();
    if (keys && keys->public_key != farm_key_)
      throw Transient("the database now has another farm's key; start the coordinator again");
  }

  // A thread that is busy for a while keeps its lease. One that is stuck loses it in the end.
  void KeepLease(const std::stop_token& stop) {
    const auto interval = settings_.member.beat();
    std::condition_variable_any never;
    for (std::unique_lock lock(mutex_); !stop.stop_requested(); lock.lock()) {
      never.wait_for(lock, stop, interval, [] { return false; });
      const Clock::duration silence = Clock::now() - ticked_;
      lock.unlock();
      const uint64_t term = member_.held_term();
      if (term == 0 || silence < interval ||
          silence > (member_.is_taking_over() ? kLongestTakeover : kLongestPause))
        continue;
      try {
        settings_.spare_ledger->Renew(term, false);
      } catch (const Error&) {
        continue;
      }
    }
  }

  void Finish() {
    const auto goes_on = [&](bool (Coordinator::*is_busy)() const) {
      return member_.leader() != nullptr && (member_.leader()->*is_busy)();
    };
    for (const Clock::time_point end = Clock::now() + kLongestHandover;
         goes_on(&Coordinator::is_writing_through) && Clock::now() < end;)
      Turn();
    if (!settings_.finishes_collecting) return;
    Tick();
    while (goes_on(&Coordinator::is_removing)) Turn();
  }

  void Tick() {
    member_.Tick();
    ListenOnceReady();
    RequireSameKey();
    Metrics metrics = member_.metrics();
    metrics.is_ready &= !stopping_ && (!settings_.listen || !endpoint_.empty());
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
    const bool has_slices = member_.has_slices();
    const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(
        has_slices ? Clock::duration() : next_tick_ - start);
    do {
      std::optional<protocol::Received> received = listener_.Receive(timeout);
      if (!received) break;
      member_.Receive(std::move(*received));
    } while (has_slices && Clock::now() - start < kMessagesTurn);
    for (const std::function<void()>& query : mailbox_.Take()) query();
    member_.DrainMailbox();
    member_.Step();
  }

  const ServerSettings settings_;
  protocol::Listener listener_;
  Mailbox mailbox_;
  Member member_;
  std::string farm_key_;      // The public half of the key that it listens with.
  mutable std::mutex mutex_;  // Other threads read the next three under it.
  std::string endpoint_;
  Metrics metrics_;
  Clock::time_point ticked_ = Clock::now();
  Clock::time_point next_tick_;
  std::atomic<bool> stopping_ = false;
  std::shared_future<void> thread_;
  std::jthread lease_keeper_;
};

Server::Server(const StoreLock& lock, const ServerSettings& settings)
    : loop_(std::make_unique<Loop>(lock, settings)) {}
Server::~Server() = default;

std::string Server::endpoint() const { return loop_->endpoint(); }
void Server::CheckHealth() const { loop_->CheckHealth(); }
Metrics Server::metrics() const { return loop_->metrics(); }
std::string Server::Query(const StatusQuery& query) const { return loop_->Query(query); }

}  // namespace kiln::coordinator
