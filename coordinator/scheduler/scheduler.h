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
#include "coordinator/scheduler/pools.h"
#include "protocol/schema/outcome.h"

namespace kiln::coordinator {

// What a worker reports about itself, and the access key that it connected with.
struct WorkerInfo {
  Capabilities capabilities;
  std::string hardware;
  std::string host;
  std::string supplier;  // The name of the access key.
  uint32_t pool = 0;     // As in Pool::id.
};

// Decides which worker does which job. It does no I/O and reads no clock: events go in, and
// commands come out. The messages behind the events may be lost, late or repeated.
//
// A measurement job gets its host to itself. Once a worker has its lease, the other workers on that
// host get no new jobs, and the measurement is assigned when their current jobs have ended.
//
// A job that has failed goes before all others, but only to the pools that are likeliest to do it.
// It waits for those, so that one broken host cannot use up its tries.
//
// While there is plenty of work, a worker whose compile jobs were short gets a batch of them under
// one lease. If that is lost, it costs no job a try, and each of them then runs alone.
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
    std::vector<Digest> more;  // The other jobs of a batch.
  };
  // What a worker says of a lease besides its first outcome, as in ToCoordinator.finished.
  struct BatchEnd {
    std::vector<protocol::Outcome> more;
    std::vector<std::chrono::microseconds> ends;
    uint32_t appetite;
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
    // For a job of a batch, when it began and ended after the batch began. Otherwise both are zero.
    std::chrono::microseconds began{};
    std::chrono::microseconds ended{};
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
    std::vector<Digest> more;
  };
  struct Worker {
    WorkerInfo info;
    std::string label;
    Time heard;  // When its last message came.
    std::optional<Lease> lease;
    std::shared_ptr<Pool> pool;
    // How many compile jobs it takes at once, if none costs more than its last ones did.
    uint32_t appetite = 1;
    uint64_t appetite_cost = 0;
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
  void Finished(const std::string& worker, uint64_t lease, protocol::Outcome outcome,
                BatchEnd batch = {});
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
  const Pools& pools() const { return pools_; }
  // Returns whether any worker, busy or not, meets the requirements.
  bool HasWorkerFor(const Requirements& requirements) const;
  size_t running() const { return queue_.running() + batched_; }
  size_t waiting() const { return jobs_.size() - running(); }
  Time now() const { return now_; }
  // Workers need a moment to find a coordinator that has just taken the lead. For that long after
  // the first call, the second returns true, and their absence is no reason to refuse work.
  void ExpectWorkers() { workers_due_ = now_ + std::chrono::seconds(10); }
  bool expects_workers() const { return now_ < workers_due_; }

  // Describes the first invariant that is broken, or returns an empty string. It examines the whole
  // state, so it is meant for tests.
  std::string BrokenInvariant() const;

 private:
  struct Entry {
    Job job;
    uint64_t serial = 0;
    std::map<Share, int> wants;
    bool running = false;
    std::vector<FailedTry> failures;
    int tries_used = 0;
    bool runs_alone = false;
    // The least doubt of any pool about it, as of the given value of `pools_changed_`.
    Pools::Doubt least_doubt;
    uint64_t least_doubt_as_of = 0;
  };

  // The idle workers that can take the same jobs.
  struct IdleGroup {
    std::shared_ptr<const Pool> example;
    std::set<std::string> names;
  };
  using GroupKey = std::pair<bool, uint64_t>;  // Whether they are quarantined, and their kind.

  // A host on which a worker has the lease of a measurement.
  struct Reservation {
    std::string worker;
    size_t others_busy = 0;
    std::set<std::string> parked;  // Idle workers that get no job until the measurement ends.
  };

  static GroupKey GroupOf(const Worker& worker) {
    return {!worker.pool->quarantine.empty(), worker.pool->kind};
  }
  std::optional<JobQueue::Choice> NextFor(const GroupKey& key, const IdleGroup& group) const;
  std::optional<std::pair<std::string, JobQueue::Choice>> NextRetry();
  void Regroup();
  void Enqueue(const Entry& entry);
  void Dequeue(const Entry& entry);
  bool FailsForGood(Entry& entry, const Worker& worker, FailedTry failure,
                    protocol::Outcome& outcome);
  std::optional<Assign> Give(const std::string& name, const JobQueue::Choice& choice);
  void Vacate(const Worker& worker, schema::JobKind kind);
  void SetIdle(const std::string& name, const Worker& worker, bool idle);
  void FillBatch(Worker& worker, const Entry& first);
  void EndLease(Worker& worker, protocol::Outcome outcome, bool counts = true,
                BatchEnd* reported = nullptr);
  Tried& EndTry(const Worker& worker, uint64_t lease, const Digest& key, protocol::Outcome outcome,
                bool counts, bool from_worker);
  void TakeBack(const Digest& key);

  Limits limits_;
  uint64_t next_lease_;
  uint64_t next_serial_ = 0;
  uint64_t workers_seen_ = 0;
  size_t batched_ = 0;  // The running jobs that are not the first of their lease.
  Time now_{};
  Time workers_due_{};
  std::unordered_map<Digest, Entry, DigestHash> jobs_;
  JobQueue queue_;                      // The waiting jobs that have not failed.
  std::map<uint64_t, Digest> retries_;  // Those that have, by their serials.
  Pools pools_;
  uint64_t pools_changed_ = 1;  // It counts the events that may change a job's least doubt.
  bool retries_may_start_ = false;
  std::map<std::string, Worker> workers_;
  std::map<GroupKey, IdleGroup> idle_;
  // When each worker died. A late heartbeat must not bring one of these back.
  std::map<std::string, Time> dead_;
  std::map<std::string, Reservation> reserved_;  // By host.
  std::deque<Tried> tried_;
};

}  // namespace kiln::coordinator
