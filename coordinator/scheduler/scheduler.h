#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <variant>

#include "coordinator/scheduler/job_queue.h"
#include "protocol/schema/outcome.h"

namespace kiln::coordinator {

// What a worker reports about itself, and the access key that it connected with.
struct WorkerInfo {
  Capabilities capabilities;
  std::string hardware;
  std::string host;
  std::string supplier;  // The name of the access key.
};

// Decides which worker does which job. It does no I/O and reads no clock: events go in, and
// commands come out. The messages behind the events may be lost, late or repeated.
//
// A measurement job gets its host to itself. Once a worker has its lease, the other workers on that
// host get no new jobs, and the measurement is assigned when their current jobs have ended.
class Scheduler {
 public:
  using Time = std::chrono::milliseconds;

  struct Limits {
    // How long a worker may be silent, or a lease go unrenewed, before it is given up.
    Time silence = std::chrono::seconds(20);
    // How long one try may run. Workers enforce this, and one that does not loses its lease.
    Time job = std::chrono::minutes(10);
    int tries = 3;  // How often a job may fail with a transient error before it fails for good.
  };

  // A command to send a job to a worker.
  struct Assign {
    std::string worker;
    uint64_t lease;
    Digest key;
    schema::JobKind kind;
  };
  // A command that reports the end of one try. If `last` is false, `outcome` is the error that
  // ended it, and the job is queued again if it is still wanted.
  struct Tried {
    Digest key;
    schema::JobKind kind;
    protocol::Outcome outcome;
    bool last;
    std::string label;     // The worker's label. Unlike its name, this may be shown to users.
    std::string supplier;  // The name of the worker's access key.
  };
  using Command = std::variant<Assign, Tried>;

  // A worker's hold on one try of a job. Heartbeats renew it.
  struct Lease {
    uint64_t number;
    Digest key;
    Share share;
    Time started;
    Time renewed;
    bool waits_for_host = false;  // A measurement that waits for the host's other jobs to end.
  };
  struct Worker {
    WorkerInfo info;
    std::string label;
    Time heard;  // When its last message came.
    std::optional<Lease> lease;
  };

  // Leases count up from `first_lease`. It must differ between coordinators that share workers.
  Scheduler(Limits limits, uint64_t first_lease) : limits_(limits), next_lease_(first_lease) {}

  // Asks for a job on behalf of a share. The job runs once however often it is wanted, and is
  // charged to whichever share gets its turn first.
  void Want(const Job& job, const Share& share);
  // Undoes one Want. A job that nobody wants leaves the queue. If it is running, that try goes on
  // but is not repeated.
  void Withdraw(const Digest& key, const Share& share);

  // Registers a worker, or notes that it is alive. `lease` is the latest that it holds, or 0 if it
  // is idle.
  void Heartbeat(const std::string& worker, const WorkerInfo& info, uint64_t lease);
  // Notes that a long message is on its way to or from the worker, which renews its lease.
  void Transferring(const std::string& worker);
  // Ends a try. The outcome is ignored unless that worker holds that lease.
  void Finished(const std::string& worker, uint64_t lease, protocol::Outcome outcome);
  // Removes a worker, and ends the try that it held. An empty `cause` means that it left on
  // purpose, which does not count against the job's tries.
  void WorkerLost(const std::string& worker, const std::string& cause);
  // Like WorkerLost, for a worker that is known never to come back. Its late heartbeats are
  // ignored.
  void WorkerDied(const std::string& worker, const std::string& cause);
  // Sets the time, and gives up on the workers and leases that have timed out.
  void Tick(Time now);

  // Returns the next command to carry out, or nothing if there is none. After each event, call it
  // until it returns nothing.
  std::optional<Command> NextCommand();

  const std::map<std::string, Worker>& workers() const { return workers_; }
  // Returns whether any worker, busy or not, meets the requirements.
  bool HasWorkerFor(const Requirements& requirements) const;
  size_t running() const { return queue_.running(); }
  size_t waiting() const { return jobs_.size() - running(); }
  Time now() const { return now_; }

  // Describes the first invariant that is broken, or returns an empty string. It examines the whole
  // state, so it is meant for tests.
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
    std::set<std::string> parked;  // Idle workers that get no job until the measurement ends.
  };

  std::optional<Assign> Give(const std::string& name, const JobQueue::Choice& choice);
  void Vacate(const Worker& worker, schema::JobKind kind);
  void SetIdle(const std::string& name, const Worker& worker, bool idle);
  void EndLease(Worker& worker, protocol::Outcome outcome, bool counts = true);

  Limits limits_;
  uint64_t next_lease_;
  uint64_t next_serial_ = 0;
  uint64_t workers_seen_ = 0;
  Time now_{};
  std::unordered_map<Digest, Entry, DigestHash> jobs_;
  JobQueue queue_;
  std::map<std::string, Worker> workers_;
  std::map<Capabilities, std::set<std::string>> idle_;
  // When each worker died. A late heartbeat must not bring one of these back.
  std::map<std::string, Time> dead_;
  std::map<std::string, Reservation> reserved_;  // By host.
  std::deque<Tried> tried_;
};

}  // namespace kiln::coordinator
