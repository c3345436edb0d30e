#pragma once

// Times a bundle and another runtime in turns, each in a process of its own.

#include <filesystem>
#include <span>
#include <vector>

#include "client/check/conversation.h"
#include "client/check/test_cases.h"
#include "client/report/report.h"

namespace kiln::client {

// A child that takes turns answers the message {"do": "turn", "untimed": N, "timed": M} with
// {"milliseconds": T}, the mean time of the timed runs. It answers only once its threads have
// stopped spinning, so that they do not slow the other child.

struct Race {
  Spread bundle;  // In milliseconds, as is `peer`.
  Spread peer;
  Spread speedup;  // The peer's time divided by the bundle's, round by round.
  int64_t rounds = 0;
};

// Times the bundle on the inputs of `test`, in turn with `peer`, which must be ready for its turns.
// Throws if either cannot run.
Race RaceAgainst(const std::filesystem::path& bundle, const std::string& target,
                 const TestCase& test, int threads, Conversation& peer);

// Throws an invalid-input error if there are no values.
Spread SpreadOf(std::vector<double> values);

}  // namespace kiln::client
