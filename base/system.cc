#include "base/system.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <iomanip>
#include <random>

#include "base/cpu_quota.h"
#include "base/text.h"

namespace kiln {

uint64_t RandomId() {
  // Making one asks the CPU for its features, which is slow in a virtual machine.
  thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>(1)(device);
}

std::string RandomName() { return Cat(std::hex, std::setfill('0'), std::setw(16), RandomId()); }

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

WallTime WallClock() {
  return std::chrono::duration_cast<WallTime>(std::chrono::system_clock::now().time_since_epoch());
}

int UsableCpus() {
  cpu_set_t cpus;
  const int allowed =
      sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
  return std::min(allowed, CpuQuota().value_or(allowed));
}

std::string TimeText(WallTime time) {
  const std::time_t seconds = std::chrono::floor<std::chrono::seconds>(time).count();
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  return Cat(std::put_time(&parts, "%FT%TZ"));
}

}  // namespace kiln
