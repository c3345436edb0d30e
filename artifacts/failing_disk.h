#pragma once

#include <cstdint>
#include <memory>

#include "artifacts/database.h"

namespace kiln {

// For tests: the real file system, but for some of its writes. An append that fails is torn.
class FailingDisk {
 public:
  FailingDisk();
  ~FailingDisk();

  DatabaseOptions options() const;
  // Lets `after` creations, appends, syncs and renames through, and fails the next `count`.
  void Fail(int64_t after, int64_t count);
  bool has_failed() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
