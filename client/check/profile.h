#pragma once

// Measures the time and the throughput of each kernel, for `kiln bench --profile`.

#include <string>
#include <vector>

#include "client/check/scaling.h"
#include "runtime/session.h"

namespace kiln::client {

// The arithmetic and the memory traffic of one launch.
struct Work {
  double operations = 0;
  double bytes = 0;
};
// Evaluates a kernel's formulas for its work at the dimensions of one launch.
Work WorkOf(schema::KernelWork::Reader work, std::span<const int64_t> dimensions);

// The figures of one kernel, summed over its launches in one run.
struct KernelProfile {
  std::string name;
  std::string origin;  // The ONNX nodes of its first launch.
  int launches = 0;
  double milliseconds = 0;
  double operations = 0;
  double bytes = 0;
  int64_t tasks = 0;
  ScaledTime scaled;  // Zero unless a simulation was asked for.

  // Converts `operations` to GFLOP/s, or `bytes` to GB/s.
  double RateOf(double amount) const { return amount > 0 ? amount / milliseconds / 1e6 : 0; }
};

// Runs the bundle several times, and returns each kernel's figures from the run in which it was
// fastest. The most expensive kernel comes first.
std::vector<KernelProfile> Profile(const runtime::Bundle& bundle,
                                   const std::vector<runtime::TensorView>& inputs, int threads,
                                   int simulated_cores = 0);

}  // namespace kiln::client
