#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rocksdb {
class Env;
}
namespace kiln::artifacts {

struct DatabaseOptions {
  // The size of RocksDB's write buffer. It should be small for a command, which replays the log
  // each time that it opens the store, and large for a service.
  size_t write_buffer_bytes = size_t{4} << 20;
  rocksdb::Env* environment = nullptr;  // Lets tests fail writes.
};

// Changes that happen together or not at all. A change with no value is a removal.
using Batch = std::vector<std::pair<std::string, std::optional<std::string>>>;

enum class Durability : uint8_t { kSurvivesTheProcess, kSurvivesTheMachine };

// The key-value database under the store, on RocksDB. Only one process may have it open, and only
// one thread may use it. After a write fails, reads still work, and the next write tries again.
// Every failure is a transient error that names the folder.
class Database {
 public:
  // Opens or creates the database. If it cannot be opened for writing, as on a full disk, it is
  // opened for reading.
  Database(const std::filesystem::path& folder, const DatabaseOptions& options);
  ~Database();

  // Returns the value, or nothing if there is no such key or its bytes on disk are damaged.
  std::optional<std::string> Read(std::string_view key);
  // Visits the keys that start with `prefix` and are not less than `from`, in order, until `visit`
  // returns false. `prefix` must not be empty.
  void Scan(std::string_view prefix,
            const std::function<bool(std::string_view key, std::string_view value)>& visit,
            std::string_view from = "");
  void Write(const Batch& batch, Durability durability = Durability::kSurvivesTheProcess);

  // Throws unless the disk has room for `bytes`, plus a reserve that removing data needs.
  void RequireRoomFor(uint64_t bytes);
  uint64_t DiskBytes();
  // Starts a background compaction that frees the disk space of removed values. With `thoroughly`,
  // it also rewrites all large values.
  void Reclaim(bool thoroughly);
  bool reclaiming() const;

  // Makes a consistent copy, out of hard links where it can. The folder must not exist.
  void Snapshot(const std::filesystem::path& folder);
  // Adds an incremental backup to the folder `backups`, which keeps the latest two.
  void BackUp(const std::filesystem::path& backups);
  // Writes the latest backup to a folder that no process has open.
  static void Restore(const std::filesystem::path& backups, const std::filesystem::path& folder);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::artifacts
