#pragma once

#include <functional>
#include <string>
#include <vector>

#include "artifacts/store/collect.h"

namespace kiln::coordinator {

// Keeps a store within its size limit, and each team within its quota.
class Quotas {
 public:
  // `roots` returns the keys that garbage collection must keep.
  Quotas(artifacts::Store& store, std::function<std::vector<Digest>()> roots);

  const artifacts::SizeLimits& limits() const { return limits_; }
  // Sets a team's quota or, if `team` is empty, the limit of the whole store. If `bytes` is 0, it
  // removes the limit.
  void SetLimit(const std::string& team, uint64_t bytes);

  // Makes sure that the team can store `bytes` more, collecting garbage if necessary. Throws a
  // transient error if there is no room even then.
  void MakeRoom(const std::string& team, uint64_t bytes);
  // Collects garbage from time to time while a limit is exceeded. That can happen because the
  // results of jobs are stored without MakeRoom.
  void Tick(std::chrono::milliseconds now);
  // Collects garbage down to the limits, and to a total of `bytes` if that is lower. Returns what
  // was removed.
  artifacts::Usage CollectNow(uint64_t bytes);

 private:
  uint64_t BytesOf(const std::string& team) const;
  // Collects garbage if `bytes` more would exceed a limit, and returns whether they would have. An
  // empty `team` checks every limit.
  bool CollectFor(const std::string& team, uint64_t bytes);

  artifacts::Store& store_;
  std::function<std::vector<Digest>()> roots_;
  artifacts::SizeLimits limits_;
  std::chrono::milliseconds next_collection_{};
};

}  // namespace kiln::coordinator
