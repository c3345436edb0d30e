#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "artifacts/store/disk.h"

namespace kiln::artifacts {

// Changes that happen together or not at all. A change with no value is a removal.
using Batch = std::vector<std::pair<std::string, std::optional<std::string>>>;

// The transient error for a database whose files are not as they were written.
class Damaged : public Error {
 public:
  explicit Damaged(const std::string& message) : Error(ErrorKind::kTransient, message) {}
};

// The key-value database under the store, on RocksDB. Only one process may have it open, and only
// one thread may use it. After a write fails, reads still work, and the next write tries again.
// Every method throws Damaged if it meets damage, and otherwise fails with a transient error.
class Database {
 public:
  enum class Mode : uint8_t {
    kNormal,
    kCutLog,  // Drops the write-ahead log from its first damaged record on.
    kReadOnly,
    kSalvage,  // Only reads, and opens whatever it can.
  };

  // Opens or creates the database in a subfolder of the disk's. If it cannot be opened for writing,
  // as on a full disk, it is opened for reading.
  Database(const Disk& disk, const std::filesystem::path& path, Mode mode = Mode::kNormal);
  ~Database();

  // Returns the value, or nothing if there is no such key.
  std::optional<std::string> Read(std::string_view key);
  // Visits the keys that start with `prefix` and are not less than `from`, in order, until `visit`
  // returns false. `prefix` must not be empty.
  void Scan(std::string_view prefix,
            const std::function<bool(std::string_view key, std::string_view value)>& visit,
            std::string_view from = "");
  void Write(const Batch& batch, Durability durability = Durability::kSurvivesTheProcess);

  // Pauses compactions while the disk is too full for them, and resumes them when it is not.
  void AdaptToFreeSpace();
  // Starts a background compaction that frees the disk space of removed values.
  void Reclaim();
  bool reclaiming() const;
  // Returns a function for any thread, which waits until that compaction ends or a moment has
  // passed.
  std::function<void()> WaiterForReclaimed() const;
  // Waits for that compaction, and throws if it failed.
  void AwaitReclaimed();

  // Returns the names of the tables, and of the blob files of version 1, that are in use.
  std::set<std::string> LiveFiles();
  uint64_t DiskBytes() const;
  // Makes a consistent copy, out of hard links where it can. The subfolder must not exist.
  void Snapshot(const std::filesystem::path& path);

  // Reads all of one table file, on any thread. Returns what is wrong with it, or an empty string
  // if it is intact or gone.
  static std::string DamageOfTable(const std::filesystem::path& file);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::artifacts
