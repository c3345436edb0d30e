#pragma once

#include <map>
#include <set>
#include <string>

#include "coordinator/pipeline.h"

namespace kiln {

// What the cache has done for each team.
class Tallies {
 public:
  struct Tally {
    uint64_t kernels = 0;  // Once for each model that needed it.
    uint64_t compiled = 0;
    WallTime saved{};
  };

  explicit Tallies(Store& store);
  ~Tallies();

  const std::map<std::string, Tally>& all() const { return all_; }
  void Count(const std::string& team, const Ending& ending);
  // Throws nothing: what the store does not take is tried again the next time.
  void Save();

 private:
  Store& store_;
  std::map<std::string, Tally> all_;
  std::set<std::string> unsaved_;
};

}  // namespace kiln
