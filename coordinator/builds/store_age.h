#pragma once

#include <functional>

#include "artifacts/store/store.h"

namespace kiln::coordinator {

// A clock that cannot jump, by which kept builds expire. While a coordinator runs it counts ticks.
// For the time in between it has only the time of day, which may be wrong, so it counts at most
// `longest_gap` for each start.
class StoreAge {
 public:
  StoreAge(artifacts::Store& store, std::function<WallTime()> clock, WallTime longest_gap);

  WallTime now() const { return age_; }
  void AdvanceTo(WallTime age) { age_ = std::max(age_, age); }
  // Writes the age to the store. If that fails, builds are only kept longer.
  void Save();

 private:
  artifacts::Store& store_;
  std::function<WallTime()> clock_;
  WallTime age_{};
};

}  // namespace kiln::coordinator
