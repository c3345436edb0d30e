#pragma once

// Simulates how a bundle would run on more cores than this machine has, for `kiln bench
// --simulate`. Each task is timed on one core, and the times are scheduled as runtime::ThreadPool
// would do it. The simulation knows nothing of the caches and the memory bandwidth that real cores
// share.

#include <span>
#include <vector>

#include "runtime/session.h"

namespace kiln::client {

// What a launch on several threads is assumed to cost for starting them and waiting for them.
inline constexpr double kBarrierMicroseconds = 2;
// What each claim of tasks from another thread's run is assumed to cost.
inline constexpr double kTheftMicroseconds = 0.2;

// Returns the microseconds that tasks with these times take on `threads` cores.
double SimulateLaunch(std::span<const double> microseconds, int threads);

// The milliseconds that a kernel's launches take in one run.
struct ScaledTime {
  double on_one = 0;   // Measured on one core.
  double on_many = 0;  // Simulated.
};

// Returns the time of each of the bundle's kernels, by its number. The bundle must be for a CPU.
std::vector<ScaledTime> SimulateScaling(const runtime::Bundle& bundle,
                                        const std::vector<runtime::TensorView>& inputs, int cores);

}  // namespace kiln::client
