#pragma once

#include <condition_variable>
#include <deque>
#include <thread>
#include <unordered_map>

#include "artifacts/remote/remote_cache.h"
#include "coordinator/storage/mailbox.h"

namespace kiln::coordinator {

// A remote cache that is consulted after the store. Its requests run in parallel on threads of its
// own, so that the coordinator never waits for one. If the server fails or is slow, requests to it
// are paused for a while.
class RemoteTier {
 public:
  using Found = std::function<void(const std::optional<artifacts::SharedEntry>&)>;

  // Throws if the settings are invalid. `mailbox` must outlive this object.
  RemoteTier(schema::RemoteCache::Reader settings, Mailbox& mailbox);
  ~RemoteTier();

  // Starts a lookup, and later calls `found` through the mailbox. It passes nothing if the entry is
  // missing or was refused, or if the server failed or is paused. Lookups that are still queued
  // when this object is destroyed are dropped.
  void LookUp(const Digest& key, Found found);

  // Returns whether the entry is worth offering: the cache is writable, is not paused, and is not
  // known to have it or to be about to get it.
  bool Wants(const Digest& key) const;
  // Queues a write. If too many bytes are queued already, it drops the entry and pauses writing.
  void Offer(artifacts::SharedEntry entry);
  // Marks the server's copy as wrong or outdated, so that the next offer overwrites it.
  void Distrust(const Digest& key);
  // Forgets which entries the server was seen to have, since it may have evicted them. Call this
  // when a build starts, so that the build checks every entry that it uses.
  void ForgetPresent();
  // Returns the number of writes that are queued or in progress.
  uint64_t writes_left() const;

  // Returns the latest warning if it came at or after `time`, or if requests are still paused.
  // Otherwise it returns an empty string.
  std::string TroubleSince(WallTime time) const;

  // Records a warning. `trouble` completes a sentence that starts with "the remote cache NAME".
  void Warn(const std::string& trouble) { Warn(trouble, nullptr); }

 private:
  using Clock = std::chrono::steady_clock;
  using Task = std::function<void(artifacts::RemoteCache&)>;

  enum class Presence : uint8_t { kMissing, kQueued, kPresent };

  // The caller of Enqueue or Note must hold `mutex_`.
  void Enqueue(Task task, bool urgent);
  void Note(const Digest& key, Presence presence);

  void Serve(artifacts::RemoteCache& cache, const std::stop_token& stop);
  std::optional<artifacts::SharedEntry> Read(artifacts::RemoteCache& cache, const Digest& key);
  bool Write(artifacts::RemoteCache& cache, const artifacts::SharedEntry& entry, bool missed);
  // If `pause` is not null, it is set to a minute from now, or to the end of a longer `asked`.
  void Warn(const std::string& trouble, Clock::time_point* pause, std::chrono::seconds asked = {});
  bool IsPaused(const Clock::time_point& until) const;

  const artifacts::RemoteCache original_;  // Each thread makes its own client from this.
  const std::string name_;
  const bool writable_;
  Mailbox& mailbox_;

  mutable std::mutex mutex_;
  std::condition_variable_any work_;
  std::deque<Task> tasks_;
  size_t idle_ = 0;  // The number of threads that wait for a task.
  uint64_t writes_left_ = 0;
  size_t bytes_to_write_ = 0;
  int slow_reads_ = 0;  // The number of consecutive slow reads.
  Clock::time_point reads_paused_until_;
  Clock::time_point writes_paused_until_;
  std::unordered_map<Digest, Presence, DigestHash> known_;
  Clock::time_point known_expires_;
  std::string trouble_;
  WallTime troubled_{};
  std::vector<std::jthread> threads_;  // Declared last, so that they are joined first.
};

}  // namespace kiln::coordinator
