#pragma once

#include <random>
#include <unordered_set>
#include <vector>

#include "compiler/tuning/candidates.h"

namespace kiln::compiler {

// An evolutionary search over the schedules of one kernel. It mutates and crosses the candidates
// that have measured fastest.
class Search {
 public:
  explicit Search(uint64_t seed) : random_(seed) {}

  // Returns up to `count` candidates that have been neither proposed nor measured before, and none
  // once it can find no new ones. `seeds` are proposed first. `lessons` are the departures that won
  // for other kernels, and are tried in whole or in part. The history must start with the rules'
  // own candidate.
  std::vector<Departures> Propose(schema::TuningHistory::Reader history,
                                  const std::vector<Departures>& seeds,
                                  const std::vector<Departures>& lessons, size_t count);

 private:
  size_t Below(size_t limit) { return random_() % limit; }
  // Records a candidate as tried, and returns whether it is new.
  bool NoteTried(const Departures& departures);
  // Sets one of the parent's decisions, chosen at random, to another of its options in `child`.
  void Mutate(schema::Candidate::Reader parent, Departures& child);
  // Copies departures into `child`: all of them, or each with a probability of one half.
  void Borrow(const Departures& from, bool all, Departures& child);

  std::mt19937_64 random_;
  std::unordered_set<size_t> tried_;  // Only hashes, since a long run proposes millions.
};

}  // namespace kiln::compiler
