#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "coordinator/scheduler/job.h"

namespace kiln::coordinator {

// The worker processes of one `kiln worker` command, which share their host and their settings, and
// so their faults. A pool outlives its processes, and one that is started again is the same pool.
struct Pool {
  std::string host;
  uint32_t id = 0;  // It tells the pools of one host apart.
  Capabilities capabilities;
  uint64_t kind = 0;  // Pools with the same capabilities have the same number.
  size_t workers = 0;
  std::chrono::milliseconds vacated{};  // When its last worker left.

  bool proven = false;   // Whether a job has succeeded here.
  bool failing = false;  // Whether its latest try failed.
  uint64_t tries_failed = 0;
  std::string last_failure;

  // It rises with each try that failed here and then succeeded elsewhere, and falls with successes.
  double blame = 0;
  uint64_t blamed_until_lease = 0;
  std::chrono::milliseconds forgiven{};  // When it last fell.
  int quarantines = 0;                   // How many it has had in a row.
  std::string quarantine;                // Why it is quarantined, or empty.
  std::chrono::milliseconds quarantined_until{};
};

// One failed try of a job.
struct FailedTry {
  std::shared_ptr<Pool> pool;
  uint64_t lease;
  uint64_t next_lease;  // The number of the first lease after it had ended.
  std::string cause;    // It names no model, because the metrics show it.
};

// Keeps the record of each pool, and decides which are in quarantine. A quarantined pool gets only
// the jobs that no other can take.
class Pools {
 public:
  using Time = std::chrono::milliseconds;
  // How unlikely a pool is to do a job that has failed before. The lowest is the best.
  using Doubt = std::tuple<bool, size_t, size_t, int>;

  std::shared_ptr<Pool> Join(const std::string& host, uint32_t id,
                             const Capabilities& capabilities);
  void Leave(Pool& pool) const;
  // Ends the quarantines that are over, and forgets the pools that are long gone. Returns whether a
  // quarantine has ended.
  bool Tick(Time now);

  static void NoteFailure(const FailedTry& failure);
  // Blames the other pools for the job's failures. Returns whether a quarantine has begun.
  bool NoteSuccess(Pool& pool, const std::vector<FailedTry>& failures) const;

  static Doubt DoubtOf(const Pool& pool, const std::vector<FailedTry>& failures);
  // Returns the least doubt among the pools that could take the job.
  Doubt LeastDoubt(const Requirements& requirements, const std::vector<FailedTry>& failures) const;
  // Returns whether a pool that is not in quarantine, and is not `except`, could take such a job.
  bool HasSound(const Requirements& requirements, const Pool* except = nullptr) const;

  const std::vector<std::shared_ptr<Pool>>& all() const { return pools_; }

 private:
  bool IsPresent(const Pool& pool) const;

  std::vector<std::shared_ptr<Pool>> pools_;
  uint64_t kinds_ = 0;
  Time now_{};
};

}  // namespace kiln::coordinator
