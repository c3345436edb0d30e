#pragma once

#include <cstdint>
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
  bool has_failed() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::artifacts
