#pragma once

#include <functional>
#include <map>
#include <optional>
#include <tuple>

#include "coordinator/scheduler/job.h"

namespace kiln::coordinator {

// Decides the order in which waiting jobs run.
//
// The next worker goes to the share that holds the fewest workers for its weight, and each priority
// weighs 16 times the one below. Counting workers rather than jobs keeps it fair when jobs differ
// in length. Within a share, links go before kernels and kernels before plans, so that few models
// are half done at a time. Among jobs of one kind, the longest goes first.
class JobQueue {
 public:
  struct Choice {
    Digest key;
    Share share;
  };

  // A job may be queued for several shares. `serial` breaks ties, lowest first. Remove must get the
  // same arguments as Add did.
  void Add(const Job& job, uint64_t serial, const Share& share);
  void Remove(const Job& job, uint64_t serial, const Share& share);
  // Returns the job that a worker should take, without removing it. Returns nothing if the worker
  // can take none.
  std::optional<Choice> Next(const std::function<bool(const Requirements&)>& can_take) const;
  // Returns the job that follows `job` for this share, which must have just been taken, if it has
  // the same requirements.
  std::optional<Digest> NextLike(const Job& job, const Share& share) const;

  // These two keep count of the workers that each share holds.
  void NoteStarted(const Share& share);
  void NoteEnded(const Share& share);

  // These are totals over all shares. A job that is queued for several shares counts once for each.
  size_t waiting() const;
  size_t running() const;

 private:
  // Kind, cost and serial. The lowest runs first.
  using Rank = std::tuple<int, uint64_t, uint64_t>;
  // The state of one share.
  struct Flow {
    std::map<Requirements, std::map<Rank, Digest>> waiting;
    uint64_t running = 0;
    uint64_t last_turn = 0;
  };

  static Rank RankOf(const Job& job, uint64_t serial);
  void DropIfUnused(const Share& share);

  std::map<Share, Flow> flows_;
  uint64_t turns_ = 0;
};

}  // namespace kiln::coordinator
