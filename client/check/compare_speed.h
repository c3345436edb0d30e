#pragma once

#include "base/message.h"
#include "client/report/report.h"

namespace kiln::client {

struct SpeedComparison {
  double ratio;  // The new bundle's time divided by the old one's.
  double old_milliseconds;
};

// Runs two bundles in turn on this machine, on the test inputs of the new one. While the ratio is
// above `limit`, it measures again in a fresh process, a few times at most, and returns the lowest.
// Throws if the bundles cannot be run, or are not the files that the reports describe.
SpeedComparison CompareSpeed(const ModelResult& old, const ModelResult& fresh, uint64_t seed,
                             int threads, double limit);

}  // namespace kiln::client
