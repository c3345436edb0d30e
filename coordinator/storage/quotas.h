#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/storage/bucket_keeper.h"
#include "coordinator/storage/change_log.h"
#include "coordinator/storage/holds.h"

namespace kiln::coordinator {

// Keeps a store within its size limit and its disk, and each team within its quota.
//
// An upload is admitted if it fits beside what is pinned, which is what builds, tags and other
// uploads need. Entries are evicted for it only once a build or a tag has it. So an upload that
// fails in the end evicts nothing, and the store can be over a limit by the uploads under way.
class Quotas {
 public:
  using Collected = std::function<void(const std::optional<Error>&, const artifacts::Usage&)>;

  // `roots` returns the keys that garbage collection must keep.
  Quotas(artifacts::Store& store, Background& background, BucketKeeper& bucket, const Holds& holds,
         std::function<std::vector<Digest>()> roots);

  const artifacts::BytesByTeam& limits() const { return limits_; }
  // Sets a team's quota or, if `team` is empty, the limit of the whole store. If `bytes` is 0, it
  // removes the limit.
  void SetLimit(const std::string& team, uint64_t bytes, const Author& author);

  // Calls `done` when it is known whether the team may store `bytes` more, which is usually at
  // once. A refusal is a transient error.
  void Admit(const std::string& team, uint64_t bytes, Done done);
  // Notes that up to `bytes` more are pinned.
  void NotePinned(const std::string& team, uint64_t bytes);
  // These two enclose the time between admitting a chunk and entering it.
  void BeginWrite(const std::string& team, uint64_t bytes);
  void EndWrite(const std::string& team, uint64_t bytes);

  // Starts a collection if a limit is exceeded or the disk is full.
  void Tick(std::chrono::milliseconds now);
  // Collects garbage down to the limits, and to a total of `bytes` if that is lower. It calls
  // `collected` once the disk space is free, with an error if the disk is still full.
  void CollectNow(uint64_t bytes, Collected collected);
  bool is_collecting() const { return collecting_; }

 private:
  struct Applicant {
    std::string team;
    uint64_t bytes;
    Done done;
  };
  struct Order {
    uint64_t bytes;
    Collected collected;
  };
  // What one collection is for.
  struct Round {
    std::vector<Applicant> applicants;
    std::vector<Order> orders;
    artifacts::Usage removed;
  };

  uint64_t BytesOf(const std::string& name) const;
  std::optional<Error> RefusalByLimits(const Applicant& applicant) const;
  uint64_t ShortfallFor(uint64_t bytes) const;
  artifacts::Excess ExcessOf(const Round& round) const;
  void StartRound();
  artifacts::Task Collect(Round& round);
  void EndRound(Round& round, const std::optional<Error>& error);
  artifacts::Task FreeDiskSpace();

  artifacts::Store& store_;
  Background& background_;
  BucketKeeper& bucket_;
  const Holds& holds_;
  std::function<std::vector<Digest>()> roots_;
  artifacts::BytesByTeam limits_;
  // At most this much is pinned. It is exact after each collection, and unknown before the first.
  std::optional<artifacts::BytesByTeam> pinned_;
  artifacts::BytesByTeam pinned_since_roots_;
  artifacts::BytesByTeam writing_;
  Round next_;
  bool collecting_ = false;
  std::chrono::milliseconds now_{};
  std::chrono::milliseconds next_collection_{};
};

}  // namespace kiln::coordinator
