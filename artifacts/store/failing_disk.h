#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "artifacts/store/disk.h"

namespace kiln::artifacts {

// A file system for tests, which wraps the real one and fails chosen writes. An append that fails
// writes half of its bytes.
class FailingDisk {
 public:
  FailingDisk();
  ~FailingDisk();

  // Returns options that put a database on this disk, which must outlive the database.
  StoreOptions options() const;
  // Lets `after` creations, appends, syncs and renames through, and fails the next `count`.
  void Fail(int64_t after, int64_t count);
  // Gives the disk a size, of which the files under `folder` take their part.
  void Limit(const std::filesystem::path& folder, uint64_t bytes);
  // Lets `after` of those operations through. Then another program takes all the free space, and
  // the files under `folder` can grow only by as much as they shrink.
  void Fill(const std::filesystem::path& folder, int64_t after);
  bool has_failed() const;
  bool is_limited() const;

  // Returns the space that the files under a folder take, without their holes.
  static uint64_t SpaceOf(const std::filesystem::path& folder);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::artifacts
