#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "coordinator/job.h"

namespace kiln {

// The order in which waiting jobs run.
//
// The next worker goes to the share that holds the fewest for its weight, and each priority weighs
// 16 times the one below. Counting workers rather than jobs keeps it fair when jobs differ in
// length. Within a share, links go before kernels and kernels before plans, so that few models are
// half done at a time; and among those, the longest goes first.
class JobQueue {
 public:
  struct Choice {
    Digest key;
    Share share;
  };

  // A job may wait for several shares. `serial` orders equals, and is the same in both calls.
  void Add(const Job& job, uint64_t serial, const Share& share);
  void Remove(const Job& job, uint64_t serial, const Share& share);
  std::optional<Choice> Next(const Abilities& abilities) const;

  void NoteStarted(const Share& share);
  void NoteEnded(const Share& share);

  // Over all shares.
  size_t waiting() const;
  size_t running() const;

 private:
  using Rank = std::tuple<int, uint64_t, uint64_t>;
  struct Flow {
    std::map<Needs, std::map<Rank, Digest>> waiting;
    uint64_t running = 0;
    uint64_t last_turn = 0;
  };

  static Rank RankOf(const Job& job, uint64_t serial);
  void DropIfUnused(const Share& share);

  std::map<Share, Flow> flows_;
  uint64_t turns_ = 0;
};

}  // namespace kiln
