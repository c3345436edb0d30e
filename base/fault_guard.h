#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace kiln {

// Keeps the process alive when it reads a mapped page that its file can no longer supply, as after
// a truncation. The whole guarded range then reads as zeros, and `faulted` says so.
//
// The first guard installs a handler for SIGBUS. That handler passes every signal that does not
// come from a guarded range to the one that was installed before it.
class FaultGuard {
 public:
  FaultGuard();
  FaultGuard(const FaultGuard&) = delete;
  FaultGuard& operator=(const FaultGuard&) = delete;
  ~FaultGuard();

  // Guards these whole pages in place of any earlier ones. Call it with nothing before they are
  // unmapped.
  void Cover(std::string_view pages);
  bool faulted() const { return range_->faulted; }

  // An entry of the list that the handler searches. Entries are reused and never freed, so that the
  // handler needs no lock.
  struct Range {
    std::atomic<bool> taken = true;
    std::atomic<bool> faulted = false;
    std::atomic<const char*> start = nullptr;
    std::atomic<uintptr_t> end = 0;
    Range* next = nullptr;
  };

 private:
  Range* range_;
};

}  // namespace kiln
