#pragma once

#include <random>
#include <unordered_set>
#include <vector>

#include "compiler/tuning/candidates.h"

namespace kiln {

// Evolves the schedules of one kernel: it changes and crosses those that have measured best.
class Search {
 public:
  explicit Search(uint64_t seed) : random_(seed) {}

  // Up to `count` that have been neither proposed nor measured, and none once the space is used up.
  // `seeds` go first. `lessons` are what won for other kernels, and each is tried in whole or in
  // part. The history must start with the rules.
  std::vector<Departures> Propose(schema::TuningHistory::Reader history,
                                  const std::vector<Departures>& seeds,
                                  const std::vector<Departures>& lessons, size_t count);

 private:
  size_t Below(size_t limit) { return random_() % limit; }
  // Returns whether it is new.
  bool NoteTried(const Departures& departures);
  void Mutate(schema::Candidate::Reader parent, Departures& child);
  void Borrow(const Departures& from, bool all, Departures& child);

  std::mt19937_64 random_;
  std::unordered_set<size_t> tried_;  // Hashes, since a night proposes millions.
};

}  // namespace kiln
