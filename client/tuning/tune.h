#pragma once

// The search for faster schedules behind `kiln tune`. The client proposes candidates, and the farm
// compiles and measures them.

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "client/tuning/tuning_tasks.h"
#include "compiler/schedule/decisions.h"

namespace kiln::client {

struct TuneOptions {
  std::chrono::duration<double> budget = std::chrono::minutes(10);
  int threads = 1;  // The number of threads that candidates are timed on.
  uint64_t seed = 0;
};

struct TuningProgress {
  // The total seconds of some kernels, with the rules' schedules and with the tuned ones.
  struct Times {
    double by_rules = 0;
    double tuned = 0;
    double speedup() const { return tuned > 0 ? by_rules / tuned : 1; }
  };

  // The budget spent so far, including that of an interrupted run that was resumed.
  double seconds = 0;
  double resumed_at = 0;  // The seconds that the interrupted run had spent, or 0.
  int64_t kernels = 0;
  int64_t measured_kernels = 0;
  int64_t improved_kernels = 0;  // Those for which this run made a record.
  int64_t candidates = 0;
  Times fleet;
  std::map<size_t, Times> models;  // By the index of a request.

  struct Kernel {
    std::string name;
    std::string target;
    Times times;                      // Summed over all its launches.
    compiler::Departures departures;  // How its present schedule differs from the rules.
  };
  std::vector<Kernel> measured;  // Filled in only in the result of Tune.
};

// Receives the events of a tuning run, on the thread that called Tune.
class TuningObserver {
 public:
  virtual ~TuningObserver() = default;
  virtual void Progressed(const TuningProgress& progress) = 0;
  // Called when a kernel is left out, when the run has to wait for workers, or when a candidate was
  // wrong, crashed or hung.
  virtual void Warned(const std::string& warning) = 0;
};

// Has the farm try candidates until the budget or the candidates run out. The kernels that take the
// most time get the most candidates. Records are in the store as soon as they are made, and an
// interrupted run with the same tasks and budget is resumed. Throws a transient error if the farm
// fails, or has no worker to measure any of the kernels.
TuningProgress Tune(const std::vector<TuningTask>& tasks, size_t models, const TuneOptions& options,
                    const BuildOptions& build, Farm& farm, TuningObserver& observer);

}  // namespace kiln::client
