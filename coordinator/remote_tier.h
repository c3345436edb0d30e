#pragma once

#include <condition_variable>
#include <deque>
#include <thread>
#include <unordered_map>

#include "artifacts/remote_cache.h"
#include "coordinator/mailbox.h"

namespace kiln {

// A remote cache behind the store. Its requests run in parallel on threads of its own, so that the
// coordinator never waits for one. A server that fails or is slow is left alone for a while.
class RemoteTier {
 public:
  using Found = std::function<void(const std::optional<SharedEntry>&)>;

  RemoteTier(schema::RemoteCache::Reader settings, Mailbox& mailbox);
  ~RemoteTier();

  // `found` is always called, through the mailbox. It gets nothing for an entry that was refused.
  void LookUp(const Digest& key, Found found);

  // Whether it may be written to, and is not known to have the entry.
  bool Wants(const Digest& key) const;
  void Offer(SharedEntry entry);
  // Its copy is to be replaced by the next offer.
  void Distrust(const Digest& key);
  uint64_t writes_left() const;

  // The latest thing that went wrong, if that was after `time`.
  std::string TroubleSince(WallTime time) const;

  // `trouble` follows the cache's name in a warning.
  void Complain(const std::string& trouble) { Complain(trouble, nullptr); }

 private:
  using Clock = std::chrono::steady_clock;
  using Task = std::function<void(RemoteCache&)>;

  // These two need the mutex.
  void Enqueue(Task task, bool urgent);
  void Note(const Digest& key, bool present);

  void Serve(RemoteCache& cache, const std::stop_token& stop);
  std::optional<SharedEntry> Read(RemoteCache& cache, const Digest& key);
  bool Write(RemoteCache& cache, const SharedEntry& entry, bool missed);
  void Complain(const std::string& trouble, Clock::time_point* pause);
  bool IsPaused(const Clock::time_point& until) const;

  const std::string settings_;  // A schema::RemoteCache.
  const std::string name_;
  const bool writable_;
  Mailbox& mailbox_;

  mutable std::mutex mutex_;
  std::condition_variable_any work_;
  std::deque<Task> tasks_;
  size_t idle_ = 0;
  uint64_t writes_left_ = 0;
  size_t bytes_to_write_ = 0;
  int slow_reads_ = 0;  // In a row.
  Clock::time_point reads_paused_until_;
  Clock::time_point writes_paused_until_;
  std::unordered_map<Digest, bool, DigestHash> present_;
  Clock::time_point present_expires_;
  std::string trouble_;
  WallTime troubled_{};
  std::vector<std::jthread> threads_;  // Last, so that they end first.
};

}  // namespace kiln
