#pragma once

// What Kiln asks of the operating system, apart from files.

#include <chrono>
#include <cstdint>
#include <string>

namespace kiln {

// Returns a random number other than zero, for identifiers that must differ between processes.
uint64_t RandomId();
// Returns a new RandomId as 16 hexadecimal digits.
std::string RandomName();

std::string HostName();

// Returns the number of CPUs that this process may run on.
int UsableCpus();

// A time since 1970, or a duration.
using WallTime = std::chrono::microseconds;
WallTime WallClock();
// Formats a time in UTC, as in 2026-01-31T23:59:59Z.
std::string TimeText(WallTime time);

}  // namespace kiln
