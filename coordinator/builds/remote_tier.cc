#include "coordinator/builds/remote_tier.h"

#include <algorithm>

#include "base/log.h"
#include "base/message.h"

namespace kiln::coordinator {
namespace {

using artifacts::RemoteCache;
using artifacts::SharedEntry;

constexpr size_t kThreads = 16;
constexpr std::chrono::seconds kTimeout(3);
// Reads are paused when kThreads of them in a row take longer than this, because compiling is then
// quicker.
constexpr std::chrono::seconds kSlow(1);
constexpr std::chrono::seconds kPause(60);
constexpr std::chrono::seconds kLongestPause(900);
// What is known of the server's entries is dropped this often, so that it does not grow for ever.
constexpr std::chrono::hours kMemory(1);
constexpr size_t kMaxBytesToWrite = size_t{256} << 20;

// Returns how long the server asked to be left alone, if the error that is being handled says so.
std::chrono::seconds AskedDelay() try { throw; } catch (const artifacts::RetryLater& error) {
  return error.delay;
} catch (...) {
  return {};
}

}  // namespace

RemoteTier::RemoteTier(schema::RemoteCache::Reader settings, Mailbox& mailbox)
    : original_(settings, kTimeout),
      name_(AsString(settings.getName())),
      writable_(settings.getSigningKey().size() > 0),
      mailbox_(mailbox) {}

// Asks all the threads to stop before any is joined, so that they stop in parallel.
RemoteTier::~RemoteTier() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

void RemoteTier::Enqueue(Task task, bool urgent) {
  tasks_.insert(urgent ? tasks_.begin() : tasks_.end(), std::move(task));
  work_.notify_one();
  if (tasks_.size() <= idle_ || threads_.size() == kThreads) return;
  threads_.emplace_back([this](const std::stop_token& stop) {
    RemoteCache cache(original_, stop);
    Serve(cache, stop);
  });
}

void RemoteTier::Serve(RemoteCache& cache, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    work_.wait(lock, stop, [&] { return !tasks_.empty(); });
    --idle_;
    if (stop.stop_requested()) return;
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task(cache);
    lock.lock();
  }
}

void RemoteTier::Note(const Digest& key, Presence presence) {
  if (Clock::now() > known_expires_) {
    known_.clear();
    known_expires_ = Clock::now() + kMemory;
  }
  known_[key] = presence;
}

void RemoteTier::ForgetPresent() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(known_, [](const auto& entry) { return entry.second == Presence::kPresent; });
}

bool RemoteTier::IsPaused(const Clock::time_point& until) const {
  const std::scoped_lock lock(mutex_);
  return Clock::now() < until;
}

void RemoteTier::Warn(const std::string& trouble, Clock::time_point* pause,
                      std::chrono::seconds asked) {
  const std::scoped_lock lock(mutex_);
  if (pause != nullptr)
    *pause = std::max(*pause, Clock::now() + std::clamp(asked, kPause, kLongestPause));
  trouble_ = Cat("the remote cache ", name_, " ", trouble);
  if (WallClock() - std::exchange(troubled_, WallClock()) > kPause / 2)
    LogWarning("remote cache failed", {{"error", trouble_}});
}

std::optional<SharedEntry> RemoteTier::Read(RemoteCache& cache, const Digest& key) try {
  if (IsPaused(reads_paused_until_)) return std::nullopt;
  const Clock::time_point start = Clock::now();
  std::optional<SharedEntry> entry = cache.Get(key);
  std::unique_lock lock(mutex_);
  Note(key, entry ? Presence::kPresent : Presence::kMissing);
  slow_reads_ = Clock::now() - start > kSlow ? slow_reads_ + 1 : 0;
  if (slow_reads_ >= kThreads) {
    slow_reads_ = 0;
    lock.unlock();
    Warn("is slow, so kernels are compiled instead", &reads_paused_until_);
  }
  return entry;
} catch (...) {
  const Error error = CurrentError();
  if (error.kind() == ErrorKind::kTransient) {
    Warn(Cat("failed, so kernels are compiled instead: ", error.what()), &reads_paused_until_,
         AskedDelay());
  } else {
    Warn(Cat("has an entry that is refused and compiled again, ", key.Hex(), ": ", error.what()));
  }
  return std::nullopt;
}

void RemoteTier::LookUp(const Digest& key, Found found) {
  const std::scoped_lock lock(mutex_);
  Enqueue(
      [this, key, found = std::move(found)](RemoteCache& cache) {
        mailbox_.Post([found, entry = Read(cache, key)] { found(entry); });
      },
      true);
}

bool RemoteTier::Wants(const Digest& key) const {
  const std::scoped_lock lock(mutex_);
  const auto known = known_.find(key);
  return writable_ && Clock::now() >= std::max(reads_paused_until_, writes_paused_until_) &&
         (known == known_.end() || known->second == Presence::kMissing);
}

// Returns whether the server has the entry now. Unless it is known to be missing there (`missed`),
// it is looked up first to save the upload.
bool RemoteTier::Write(RemoteCache& cache, const SharedEntry& entry, bool missed) try {
  if (IsPaused(writes_paused_until_)) return false;
  if (!missed && Read(cache, entry.key)) return true;
  if (IsPaused(reads_paused_until_)) return false;
  cache.Put(entry);
  return true;
} catch (...) {
  Warn(Cat("is not written to: ", CurrentError().what()), &writes_paused_until_, AskedDelay());
  return false;
}

void RemoteTier::Offer(SharedEntry entry) {
  std::unique_lock lock(mutex_);
  if (bytes_to_write_ > kMaxBytesToWrite) {
    lock.unlock();
    return Warn("is too slow to be written to", &writes_paused_until_);
  }
  ++writes_left_;
  bytes_to_write_ += entry.bytes.size();
  const auto known = known_.find(entry.key);
  const bool missed = known != known_.end() && known->second == Presence::kMissing;
  Note(entry.key, Presence::kQueued);
  Enqueue(
      [this, missed, entry = std::move(entry)](RemoteCache& cache) {
        const bool written = Write(cache, entry, missed);
        const std::scoped_lock done(mutex_);
        Note(entry.key, written ? Presence::kPresent : Presence::kMissing);
        --writes_left_;
        bytes_to_write_ -= entry.bytes.size();
      },
      false);
}

void RemoteTier::Distrust(const Digest& key) {
  const std::scoped_lock lock(mutex_);
  Note(key, Presence::kMissing);
}

uint64_t RemoteTier::writes_left() const {
  const std::scoped_lock lock(mutex_);
  return writes_left_;
}

std::string RemoteTier::TroubleSince(WallTime time) const {
  const std::scoped_lock lock(mutex_);
  const bool paused = Clock::now() < std::max(reads_paused_until_, writes_paused_until_);
  return paused || troubled_ >= time ? trouble_ : "";
}

}  // namespace kiln::coordinator
