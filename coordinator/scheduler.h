#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <variant>

#include "coordinator/job_queue.h"
#include "protocol/outcome.h"

namespace kiln {

// What a worker says of itself, and the access key that it came with.
struct WorkerInfo {
  Abilities abilities;
  std::string hardware;
  std::string host;
  std::string supplier;
};

// Decides which worker does which job. It does no I/O and reads no clock: events go in, and
// commands come out. The messages behind the events may be lost, late or repeated.
//
// A measurement has its host to itself. From when a worker gets the lease, the others there get no
// more jobs, and it is assigned when theirs have ended.
class Scheduler {
 public:
  using Time = std::chrono::milliseconds;

  struct Limits {
    Time silence = std::chrono::seconds(20);  // After this, a worker or a lease is given up.
    Time job = std::chrono::minutes(10);  // Workers enforce it; one that does not loses its lease.
    int tries = 3;
  };

  struct Assign {
    std::string worker;
    uint64_t lease;
    Digest key;
  };
  // One try is over. Unless it is the last, the job waits again and the outcome is why.
  struct Tried {
    Digest key;
    Outcome outcome;
    bool last;
    std::string label;  // Of the worker. Unlike its name, this may be shown.
    std::string supplier;
  };
  using Command = std::variant<Assign, Tried>;

  struct Lease {
    uint64_t number;
    Digest key;
    Share share;
    Time started;
    Time renewed;
    bool held_back = false;  // Until its host is quiet.
  };
  struct Worker {
    WorkerInfo info;
    std::string label;
    Time heard;
    std::optional<Lease> lease;
  };

  // Leases count up from `first_lease`. It must differ between coordinators that share workers.
  Scheduler(Limits limits, uint64_t first_lease) : limits_(limits), next_lease_(first_lease) {}

  // A job runs once however often it is wanted, and for whichever share gets its turn first.
  void Want(const Job& job, const Share& share);
  // Undoes one Want. A job that nobody wants is not started again.
  void Withdraw(const Digest& key, const Share& share);

  void Heartbeat(const std::string& worker, const WorkerInfo& info, uint64_t lease);
  // A long message is on its way to the worker or from it, which renews its lease.
  void Transferring(const std::string& worker);
  // Ignored unless that worker holds that lease.
  void Finished(const std::string& worker, uint64_t lease, Outcome outcome);
  // An empty cause means that it left on purpose, which does not count as a try of its job.
  void WorkerLost(const std::string& worker, const std::string& cause);
  // The same, when it is known never to come back.
  void WorkerDied(const std::string& worker, const std::string& cause);
  void Tick(Time now);

  // Call it until it has none, after each event.
  std::optional<Command> NextCommand();

  const std::map<std::string, Worker>& workers() const { return workers_; }
  // Busy or not.
  bool HasWorkerFor(const Needs& needs) const;
  size_t running() const { return queue_.running(); }
  size_t waiting() const { return jobs_.size() - running(); }
  Time now() const { return now_; }

  // Empty if all is in order. It looks at everything, so it is for simulations.
  std::string BrokenInvariant() const;

 private:
  struct Entry {
    Job job;
    uint64_t serial = 0;
    std::map<Share, int> wants;
    int failures = 0;
    bool running = false;
  };

  // A host on which a worker has the lease of a measurement.
  struct Reservation {
    std::string worker;
    size_t others_busy = 0;
    std::set<std::string> parked;  // They would be idle.
  };

  std::optional<Assign> Give(const std::string& name, const JobQueue::Choice& choice);
  void Vacate(const Worker& worker, schema::JobKind kind);
  void SetIdle(const std::string& name, const Worker& worker, bool idle);
  void EndLease(Worker& worker, Outcome outcome, bool counts = true);

  Limits limits_;
  uint64_t next_lease_;
  uint64_t next_serial_ = 0;
  uint64_t workers_seen_ = 0;
  Time now_{};
  std::unordered_map<Digest, Entry, DigestHash> jobs_;
  JobQueue queue_;
  std::map<std::string, Worker> workers_;
  std::map<Abilities, std::set<std::string>> idle_;
  std::map<std::string, Time> dead_;             // A late heartbeat must not bring these back.
  std::map<std::string, Reservation> reserved_;  // By host.
  std::deque<Tried> tried_;
};

}  // namespace kiln
