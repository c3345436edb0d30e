#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "compiler/schedule/decisions.h"
#include "tools/client/tuning_tasks.h"

namespace kiln {

struct TuneOptions {
  std::chrono::duration<double> budget = std::chrono::minutes(10);
  int threads = 1;  // That candidates are timed on.
  uint64_t seed = 0;
};

struct TuningProgress {
  // The sums of the kernels' times.
  struct Times {
    double by_rules = 0;
    double tuned = 0;
    double speedup() const { return tuned > 0 ? by_rules / tuned : 1; }
  };

  double seconds = 0;  // Of the budget, with those of the interrupted run that it resumed.
  double resumed_at = 0;
  int64_t kernels = 0;
  int64_t measured_kernels = 0;
  int64_t improved_kernels = 0;  // By this run.
  int64_t candidates = 0;
  Times fleet;
  std::map<size_t, Times> models;  // By the number of a request.

  struct Kernel {
    std::string name;
    std::string target;
    Times times;            // Of all its launches.
    Departures departures;  // Of the schedule that it has now.
  };
  std::vector<Kernel> measured;  // Only at the end.
};

class TuningObserver {
 public:
  virtual ~TuningObserver() = default;
  virtual void Progressed(const TuningProgress& progress) = 0;
  // A kernel is left out, or a candidate was wrong, crashed or hung.
  virtual void Warned(const std::string& warning) = 0;
};

// Has the farm try candidates until the budget or the candidates run out, the most for the kernels
// that take the most time. Records are in the store as soon as they are made. Throws a transient
// error if the farm fails, or has no worker to measure any of the kernels.
TuningProgress Tune(const std::vector<TuningTask>& tasks, size_t models, const TuneOptions& options,
                    const BuildOptions& build, Farm& farm, TuningObserver& observer);

}  // namespace kiln
