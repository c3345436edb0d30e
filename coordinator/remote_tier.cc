#include "coordinator/remote_tier.h"

#include "protocol/log.h"
#include "protocol/message.h"

namespace kiln {
namespace {

constexpr size_t kThreads = 16;
constexpr std::chrono::seconds kPatience(3);
// Compiling is quicker than a server that takes this long for as many reads in a row as run at
// once.
constexpr std::chrono::seconds kSlow(1);
constexpr std::chrono::seconds kPause(60);
// The server may drop entries, so what it was seen to have holds only for so long.
constexpr std::chrono::hours kMemory(1);
constexpr size_t kMostBytesToWrite = size_t{256} << 20;

}  // namespace

RemoteTier::RemoteTier(schema::RemoteCache::Reader settings, Mailbox& mailbox)
    : settings_(CanonicalBytes(settings)),
      name_(AsString(settings.getName())),
      writable_(settings.getSigningKey().size() > 0),
      mailbox_(mailbox) {
  const RemoteCache checked(settings, kPatience);
}

// All are told before any is waited for.
RemoteTier::~RemoteTier() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

void RemoteTier::Enqueue(Task task, bool urgent) {
  tasks_.insert(urgent ? tasks_.begin() : tasks_.end(), std::move(task));
  work_.notify_one();
  if (tasks_.size() <= idle_ || threads_.size() == kThreads) return;
  threads_.emplace_back([this](const std::stop_token& stop) {
    RemoteCache cache(*Parsed<schema::RemoteCache>(settings_), kPatience, stop);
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

void RemoteTier::Note(const Digest& key, bool present) {
  if (Clock::now() > present_expires_) {
    present_.clear();
    present_expires_ = Clock::now() + kMemory;
  }
  present_[key] = present;
}

bool RemoteTier::IsPaused(const Clock::time_point& until) const {
  const std::scoped_lock lock(mutex_);
  return Clock::now() < until;
}

void RemoteTier::Complain(const std::string& trouble, Clock::time_point* pause) {
  const std::scoped_lock lock(mutex_);
  if (pause != nullptr) *pause = Clock::now() + kPause;
  trouble_ = Cat("the remote cache ", name_, " ", trouble);
  if (WallClock() - std::exchange(troubled_, WallClock()) > kPause / 2)
    LogWarning("remote cache failed", {{"error", trouble_}});
}

std::optional<SharedEntry> RemoteTier::Read(RemoteCache& cache, const Digest& key) try {
  if (IsPaused(reads_paused_until_)) return std::nullopt;
  const Clock::time_point start = Clock::now();
  std::optional<SharedEntry> entry = cache.Get(key);
  std::unique_lock lock(mutex_);
  Note(key, entry.has_value());
  slow_reads_ = Clock::now() - start > kSlow ? slow_reads_ + 1 : 0;
  if (slow_reads_ >= kThreads) {
    slow_reads_ = 0;
    lock.unlock();
    Complain("is slow, so kernels are compiled instead", &reads_paused_until_);
  }
  return entry;
} catch (...) {
  const Error error = CurrentError();
  if (error.kind() == ErrorKind::kTransient) {
    Complain(Cat("failed, so kernels are compiled instead: ", error.what()), &reads_paused_until_);
  } else {
    Complain(
        Cat("has an entry that is refused and compiled again, ", key.Hex(), ": ", error.what()));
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
  const auto known = present_.find(key);
  return writable_ && Clock::now() >= std::max(reads_paused_until_, writes_paused_until_) &&
         (known == present_.end() || !known->second || Clock::now() > present_expires_);
}

// Returns whether the server has the entry now.
bool RemoteTier::Write(RemoteCache& cache, const SharedEntry& entry, bool missed) try {
  if (IsPaused(writes_paused_until_)) return false;
  if (!missed && Read(cache, entry.key)) return true;
  if (IsPaused(reads_paused_until_)) return false;
  cache.Put(entry);
  return true;
} catch (...) {
  Complain(Cat("is not written to: ", CurrentError().what()), &writes_paused_until_);
  return false;
}

void RemoteTier::Offer(SharedEntry entry) {
  std::unique_lock lock(mutex_);
  if (bytes_to_write_ > kMostBytesToWrite) {
    lock.unlock();
    return Complain("is too slow to be written to", &writes_paused_until_);
  }
  ++writes_left_;
  bytes_to_write_ += entry.bytes.size();
  const auto known = present_.find(entry.key);
  const bool missed = known != present_.end() && !known->second;
  Note(entry.key, true);
  Enqueue(
      [this, missed, entry = std::move(entry)](RemoteCache& cache) {
        const bool written = Write(cache, entry, missed);
        const std::scoped_lock done(mutex_);
        Note(entry.key, written);
        --writes_left_;
        bytes_to_write_ -= entry.bytes.size();
      },
      false);
}

void RemoteTier::Distrust(const Digest& key) {
  const std::scoped_lock lock(mutex_);
  Note(key, false);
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

}  // namespace kiln
