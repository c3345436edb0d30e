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
namespace kiln {

struct DatabaseOptions {
  // Small for a command, which reads it all back when it opens the store; large for a service.
  size_t write_buffer_bytes = size_t{4} << 20;
  rocksdb::Env* environment = nullptr;  // Lets tests fail writes.
};

// Changes that happen together or not at all. A change with no value is a removal.
using Batch = std::vector<std::pair<std::string, std::optional<std::string>>>;

enum class Durability : uint8_t { kSurvivesTheProcess, kSurvivesTheMachine };

// RocksDB as the store needs it. Only one process may have it open, and one thread use it. After a
// write fails, reads go on and later writes try afresh. Every failure is a transient error that
// names the folder.
class Database {
 public:
  Database(const std::filesystem::path& folder, const DatabaseOptions& options);
  ~Database();

  // Nothing if there is no such key, or if its bytes on disk are damaged.
  std::optional<std::string> Read(std::string_view key);
  // Visits, in order, the keys with a prefix that are not before `from`, until `visit` returns
  // false.
  void Scan(std::string_view prefix,
            const std::function<bool(std::string_view key, std::string_view value)>& visit,
            std::string_view from = "");
  void Write(const Batch& batch, Durability durability = Durability::kSurvivesTheProcess);

  // Throws unless the disk has room for `bytes`, and besides for the work of removing things.
  void RequireRoomFor(uint64_t bytes);
  uint64_t DiskBytes();
  // Starts giving the space of removed values back, in the background. Doing so thoroughly rewrites
  // all large values.
  void Reclaim(bool thoroughly);
  bool reclaiming() const;

  // Makes a consistent copy, out of hard links where it can. The folder must not exist.
  void Snapshot(const std::filesystem::path& folder);
  // Adds what is new since the last time to a folder of backups, which keeps the latest two.
  void BackUp(const std::filesystem::path& backups);
  // Writes the latest backup to a folder that no process has open.
  static void Restore(const std::filesystem::path& backups, const std::filesystem::path& folder);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
