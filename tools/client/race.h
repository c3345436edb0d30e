#pragma once

#include "protocol/message.h"
#include "tools/client/report.h"

namespace kiln {

struct RaceResult {
  double ratio;  // The new bundle's time over the old one's.
  double old_milliseconds;
};

// Runs the bundles of two reports in turn on this machine, on the inputs of the new one. A ratio
// above `limit` stands only if fresh processes confirm it. Throws if they cannot be run, or are not
// the files that the reports describe.
RaceResult Race(const ModelResult& old, const ModelResult& fresh, uint64_t seed, int threads,
                double limit);

}  // namespace kiln
