#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "artifacts/digest.h"
#include "protocol/farm.capnp.h"
#include "protocol/outcome.h"

namespace kiln {

struct Job {
  Digest key;
  schema::JobKind kind;
  std::string compiler;  // Only workers with this identity may take it.
  std::string input;
};

// Decides which worker does which job. It does no I/O and reads no clock: events go in, and
// commands come out.
class Scheduler {
 public:
  using Time = std::chrono::milliseconds;

  struct Limits {
    Time silence = std::chrono::seconds(20);  // After this, a worker or a lease is given up.
    Time job = std::chrono::minutes(10);
    int tries = 3;
  };

  struct Assign {
    std::string worker;
    uint64_t lease;
    schema::JobKind kind;
    std::string input;
  };
  struct Abort {
    std::string worker;
    uint64_t lease;
  };
  struct Done {
    Digest key;
    Outcome outcome;
  };
  using Command = std::variant<Assign, Abort, Done>;

  // Leases count up from `first_lease`. It must differ between coordinators that share workers.
  Scheduler(Limits limits, uint64_t first_lease) : limits_(limits), next_lease_(first_lease) {}

  // Does nothing if a job with that key is waiting or running. Each job ends in one Done.
  void Submit(Job job);
  // Unless it is running.
  void Cancel(const Digest& key);

  void Heartbeat(const std::string& worker, const std::string& compiler, uint64_t lease);
  void Finished(const std::string& worker, uint64_t lease, Outcome outcome);
  // An empty cause means that it left on purpose, which does not count as a try of its job.
  void WorkerLost(const std::string& worker, const std::string& cause);
  void Tick(Time now);

  std::vector<Command> TakeCommands();
  std::vector<std::string> BusyWorkers() const;

 private:
  struct Entry {
    Job job;
    int failures = 0;
    bool running = false;
  };
  struct Lease {
    uint64_t number;
    Digest key;
    Time started;
    Time renewed;
  };
  struct Worker {
    std::string compiler;
    Time heard;
    std::optional<Lease> lease;
  };
  // What one compiler identity has to do and to do it with.
  struct Lane {
    std::deque<Digest> waiting;  // May hold keys that were cancelled since.
    std::set<std::string> idle;
  };

  void Retry(const Digest& key, const std::string& cause);
  void Finish(const Digest& key, Outcome outcome);
  void Dispatch(Lane& lane);

  Limits limits_;
  uint64_t next_lease_;
  Time now_{};
  std::map<Digest, Entry> jobs_;
  std::map<std::string, Worker> workers_;
  std::map<std::string, Time> departed_;  // A late heartbeat must not bring these back.
  std::map<std::string, Lane> lanes_;
  std::vector<Command> commands_;
};

}  // namespace kiln
