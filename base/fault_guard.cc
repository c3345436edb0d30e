#include "base/fault_guard.h"

#include <sys/mman.h>

#include <cerrno>
#include <csignal>
#include <mutex>

namespace kiln {
namespace {

std::atomic<FaultGuard::Range*> guarded_ranges = nullptr;
struct sigaction earlier_bus_action;

// Returns false if the address is in no guarded range.
bool ReplaceByZeros(uintptr_t address) {
  for (FaultGuard::Range* range = guarded_ranges; range != nullptr; range = range->next) {
    const uintptr_t end = range->end;
    const char* start = range->start;
    // The end is read twice, because another thread may be giving the entry a new range.
    if (address < reinterpret_cast<uintptr_t>(start) || address >= end || range->end != end)
      continue;
    range->faulted = true;
    return mmap(const_cast<char*>(start), end - reinterpret_cast<uintptr_t>(start), PROT_READ,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  }
  return false;
}

// Does what the kernel would have done without this file's handler.
void PassOn(int number, siginfo_t* info, void* context) {
  const struct sigaction& earlier = earlier_bus_action;
  const bool was_sent = info->si_code <= 0;
  if (earlier.sa_handler == SIG_IGN && was_sent) return;
  const bool is_fatal = earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN;
  if (is_fatal || (earlier.sa_flags & SA_RESETHAND) != 0) (void)std::signal(number, SIG_DFL);
  if (is_fatal) {
    (void)std::raise(number);
  } else if ((earlier.sa_flags & SA_SIGINFO) != 0) {
    earlier.sa_sigaction(number, info, context);
  } else {
    earlier.sa_handler(number);
  }
}

void OnBusError(int number, siginfo_t* info, void* context) {
  const int saved = errno;
  if (info->si_code != BUS_ADRERR || !ReplaceByZeros(reinterpret_cast<uintptr_t>(info->si_addr)))
    PassOn(number, info, context);
  errno = saved;
}

void InstallBusHandler() {
  sigaction(SIGBUS, nullptr, &earlier_bus_action);
  struct sigaction action = earlier_bus_action;
  action.sa_sigaction = OnBusError;
  // Hosts such as Go require SA_ONSTACK of every handler.
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | (action.sa_flags & (SA_NODEFER | SA_RESTART));
  sigaction(SIGBUS, &action, nullptr);
}

FaultGuard::Range* TakeRange() {
  for (FaultGuard::Range* range = guarded_ranges; range != nullptr; range = range->next) {
    if (!range->taken && !range->taken.exchange(true)) return range;
  }
  auto* range = new FaultGuard::Range{.next = guarded_ranges};
  while (!guarded_ranges.compare_exchange_weak(range->next, range)) {
  }
  return range;
}

}  // namespace

FaultGuard::FaultGuard() : range_(TakeRange()) {
  static std::once_flag installed;
  std::call_once(installed, InstallBusHandler);
}

FaultGuard::~FaultGuard() {
  Cover({});
  range_->faulted = false;
  range_->taken = false;
}

void FaultGuard::Cover(std::string_view pages) {
  range_->end = 0;
  range_->start = pages.data();
  range_->end = reinterpret_cast<uintptr_t>(pages.data()) + pages.size();
}

}  // namespace kiln
