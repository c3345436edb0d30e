#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace rocksdb {
class Env;
class Status;
}  // namespace rocksdb
namespace kiln::artifacts {

class Ledger;

struct StoreOptions {
  // The size of RocksDB's write buffer. It should be small for a command, which replays the log
  // each time that it opens the store, and large for a service.
  size_t write_buffer_bytes = size_t{4} << 20;
  rocksdb::Env* environment = nullptr;  // Lets tests fail writes.
  Ledger* ledger = nullptr;  // If it is set, the folder is only a cache of this and of a bucket.
};

enum class Durability : uint8_t { kSurvivesTheProcess, kSurvivesTheMachine };

// The files under one folder, which is a store or holds backups, and the free space around them.
// Paths are relative to the folder. Any thread may call any method. Every failure is a transient
// error that names the folder.
class Disk {
 public:
  // `what` is for messages, as in "the disk of the store ... is full".
  Disk(std::filesystem::path folder, const StoreOptions& options, std::string what = "store");

  const std::filesystem::path& folder() const { return folder_; }
  const StoreOptions& options() const { return options_; }

  // Creates a subfolder if it is missing, and closes it to other users. The owner's group keeps its
  // access only if it may write to the folder above, which is how a store is shared on purpose.
  void MakePrivateFolder(const std::filesystem::path& path) const;

  // Returns nothing if the file is missing, or if the device cannot read it.
  std::optional<std::string> Read(const std::filesystem::path& path) const;
  // Creates or overwrites a file. If that fails, the file is removed.
  void Write(const std::filesystem::path& path, std::string_view bytes) const;
  // Replaces a file in one step, which has reached the disk when the call returns.
  void Replace(const std::filesystem::path& path, std::string_view bytes) const;
  void Append(const std::filesystem::path& path, std::string_view bytes,
              Durability durability) const;
  // Creates the folder of `to` if it is missing.
  void Rename(const std::filesystem::path& from, const std::filesystem::path& to) const;
  // Removes a file or a whole folder, if it exists.
  void Remove(const std::filesystem::path& path) const;
  bool Has(const std::filesystem::path& path) const;
  // Returns the names in a folder, or none if it is missing.
  std::vector<std::string> List(const std::filesystem::path& path) const;
  // Waits until these files and folders have reached the disk. Missing ones are passed over.
  void Sync(const std::vector<std::filesystem::path>& paths) const;

  // Drops a synced file from the page cache, so that the next read comes from the device.
  void Uncache(const std::filesystem::path& path) const;

  uint64_t FreeBytes() const;
  // The free space that new entries must leave, so that the database can flush and compact.
  uint64_t margin() const;
  // Returns by how much the free space falls short of `bytes` and the margin, or 0.
  uint64_t Shortfall(uint64_t bytes) const;
  Error FullError() const;

  // The reserve is a file that only takes up space. Giving it up makes room for removing data, even
  // when another program has filled the disk. That program may take what is freed too, so
  // ReleaseReserve gives up only a part, and returns false if none was left. RestoreReserve makes
  // it whole if there is room.
  bool ReleaseReserve() const;
  void RestoreReserve() const;

  // Throws unless the status is a success.
  void Check(const rocksdb::Status& status) const;

 private:
  Error Failure(const std::filesystem::path& path, int number) const;

  std::filesystem::path folder_;
  StoreOptions options_;
  std::string what_;
};

}  // namespace kiln::artifacts
