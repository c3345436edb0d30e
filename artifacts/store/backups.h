#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "artifacts/store/disk.h"
#include "base/system.h"

namespace kiln::artifacts {

struct BackupInfo {
  enum class State : uint8_t {
    kWhole,
    kPartial,  // The store had lost something, or a blob of it could not be read.
    kDamaged,  // The backup's own files are damaged or missing.
  };
  uint32_t id = 0;
  int version = 0;
  std::string store;  // The store's id. It is unknown, and so empty, in version 1.
  WallTime time{};
  uint64_t bytes = 0;
  State state = State::kWhole;
};

// The moment of a store that is to be backed up. The store must not remove blobs meanwhile.
struct Snapshot {
  std::filesystem::path store;
  std::filesystem::path database;  // A copy of the database, relative to the store's folder.
  std::string id;                  // The store's id.
  bool whole = true;               // Whether every tag and build has all that it needs.
};

// A folder of backups of one store, which share the files that they have in common. Only one
// process may use it at a time. It also reads the backups of version 1, but never removes those.
class Backups {
 public:
  // `check_in` is called often, and may throw to interrupt.
  explicit Backups(const std::filesystem::path& folder, std::function<void()> check_in = [] {});

  // Returns the backups, oldest first. With `verify`, it reads all their files.
  std::vector<BackupInfo> List(bool verify = false) const;

  // Adds a backup, and reads all of it back. A shared file that has rotted is written again. Only
  // if the new backup is whole are the others removed, down to the latest `keep`. Throws an
  // invalid-input error if the folder has backups of another store.
  BackupInfo Add(const Snapshot& snapshot, size_t keep);

  // Writes one backup into a folder that has no store, and returns how many of its blobs were
  // damaged. Throws an invalid-input error, and makes no store, if its database is damaged.
  uint64_t Restore(const BackupInfo& backup, const std::filesystem::path& store) const;

 private:
  void RemoveAllBut(size_t keep);

  Disk disk_;
  std::function<void()> check_in_;
};

}  // namespace kiln::artifacts
