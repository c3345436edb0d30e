#pragma once

#include <functional>
#include <string>
#include <vector>

#include "artifacts/collect.h"

namespace kiln {

// Keeps a store within its size limit, and each team within its quota.
class Space {
 public:
  // `roots` gives the keys that must stay.
  Space(Store& store, std::function<std::vector<Digest>()> roots);

  const SizeLimits& limits() const { return limits_; }
  // With no team, for the whole store. With no bytes, there is no limit.
  void SetLimit(const std::string& team, uint64_t bytes);

  // Collects if it has to. Throws a transient error if there is no room even so.
  void MakeRoom(const std::string& team, uint64_t bytes);
  // Results are never refused, so this collects after them.
  void Tick(std::chrono::milliseconds now);
  // Down to the limits, and to `bytes` in all.
  Usage CollectNow(uint64_t bytes);

 private:
  uint64_t BytesOf(const std::string& team) const;
  // Returns whether any limit would be passed.
  bool CollectFor(const std::string& team, uint64_t bytes);

  Store& store_;
  std::function<std::vector<Digest>()> roots_;
  SizeLimits limits_;
  std::chrono::milliseconds next_collection_{};
};

}  // namespace kiln
