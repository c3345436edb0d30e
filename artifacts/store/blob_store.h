#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "artifacts/store/disk.h"
#include "base/digest.h"

namespace kiln::artifacts {

// A backup holds this lock in the store's folder, and no blob is removed meanwhile.
inline constexpr const char* kBackupLock = "backup.lock";

// Immutable contents as plain files, each named by its SHA-256. It does not know what uses them.
// Any thread may call any method. Every failure is a transient error.
//
// A blob that must last waits in a folder of its own until it has been synced. So after a power
// cut, only that folder can hold half-written files.
class BlobStore {
 public:
  // The blobs are spread over this many folders, by the first byte of their digest.
  static constexpr size_t kShards = 256;

  explicit BlobStore(const Disk& disk);

  // Returns where a blob is, once it has been synced, in a store or in a folder of backups.
  static std::filesystem::path PathOf(const Digest& digest);

  // Returns a blob of another process's store, or nothing if it is missing or damaged. It changes
  // nothing there.
  static std::optional<std::string> ReadFrom(const Disk& disk, const Digest& digest);

  // Writes `bytes`, which have this digest, unless an intact copy is there. With
  // kSurvivesTheMachine, the next Sync makes sure of them. On success the blob is pinned, so that
  // it is not removed before the caller has made an entry for it, and the caller must call Unpin.
  void Put(const Digest& digest, std::string_view bytes, Durability durability);
  void Unpin(const Digest& digest);

  // Returns nothing if the blob is missing or does not match its digest, and removes it then. With
  // `trust`, a blob that has been checked within the hour is not hashed again, so whoever uses the
  // bytes must check them.
  std::optional<std::string> Get(const Digest& digest, bool trust = false);
  // Like Get with `trust`, but it does not even read a blob that it trusts.
  bool IsIntact(const Digest& digest);
  // Returns the size of the blob's file, or nothing if there is none.
  std::optional<uint64_t> SizeOf(const Digest& digest) const;

  // Has the next Sync cover another file of the store too.
  void SyncLater(std::filesystem::path path);
  // Waits until all that was put with kSurvivesTheMachine has reached the disk.
  void Sync();
  bool has_unsynced() const;
  // Checks the blobs that the last process did not sync, and returns those that were not whole.
  std::vector<Digest> Recover();

  // Returns whether the folder for new blobs, which Recover makes, is still there.
  bool HasFolder() const;

  // Marks a blob that nothing uses any more, unless it is pinned. It does no I/O.
  void Discard(const Digest& digest);
  // Removes the marked blobs. While a backup runs it removes none, and returns false.
  bool RemoveDiscarded();
  bool has_discarded() const;

  // Returns the shards that may have blobs, or whose count of bytes says so.
  std::vector<size_t> ShardsInUse() const;
  // Returns the blobs of one shard, and corrects that shard's count of bytes.
  std::vector<Digest> List(size_t shard);
  uint64_t DiskBytes() const;
  // The counts of bytes are kept in memory. These two carry them from one process to the next.
  std::string SavedCounts() const;
  void LoadCounts(std::string_view saved);

 private:
  struct File {
    std::filesystem::path path;
    uint64_t size;
    int64_t changed;  // The time of its last change, in nanoseconds.
  };
  struct Checked {
    int64_t changed;
    std::chrono::steady_clock::time_point when;
  };
  struct Shard {
    std::mutex mutex;  // It is held across all I/O on the shard's files.
    std::unordered_map<Digest, Checked, DigestHash> checked;
    std::atomic<uint64_t> bytes = 0;
  };

  Shard& ShardOf(const Digest& digest) { return shards_[digest.bytes[0]]; }
  std::optional<File> Locate(const Digest& digest) const;
  // The caller of these must hold the shard's mutex.
  bool Trusts(const Digest& digest, const File& file);
  void Trust(const Digest& digest, const File& file);
  void Remove(const Digest& digest, const File& file);
  void Write(const Digest& digest, std::string_view bytes, Durability durability);

  const Disk& disk_;
  std::array<Shard, kShards> shards_;
  std::mutex sync_mutex_;

  mutable std::mutex mutex_;  // It guards the members below, and is never held across I/O.
  std::unordered_map<Digest, int, DigestHash> pins_;
  std::unordered_set<Digest, DigestHash> discarded_;
  std::vector<Digest> unsynced_;
  std::vector<std::filesystem::path> other_unsynced_;
};

}  // namespace kiln::artifacts
