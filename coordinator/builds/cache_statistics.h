#pragma once

#include <map>
#include <set>
#include <string>

#include "coordinator/builds/pipeline.h"

namespace kiln::coordinator {

// Counts, for each team, the kernels that its models needed and the time that the cache saved. The
// counters are kept in the store, which must outlive this object.
class CacheStatistics {
 public:
  struct CacheCounters {
    uint64_t kernels = 0;   // A kernel counts once for each model that needed it.
    uint64_t compiled = 0;  // How many of those were not cache hits.
    WallTime saved{};       // The workers' time that the cache saved.
  };

  explicit CacheStatistics(artifacts::Store& store);
  ~CacheStatistics();

  const std::map<std::string, CacheCounters>& all() const { return all_; }
  void Count(const std::string& team, const ModelOutcome& outcome);
  // Writes the counters that have changed. It never throws: if the write fails, the next call tries
  // again.
  void Save();

 private:
  artifacts::Store& store_;
  std::map<std::string, CacheCounters> all_;
  std::set<std::string> unsaved_;
};

}  // namespace kiln::coordinator
