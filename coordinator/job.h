#pragma once

#include <set>
#include <string>

#include "artifacts/digest.h"
#include "protocol/farm.capnp.h"

namespace kiln {

// On whose account a job runs.
struct Share {
  std::string team;
  schema::Priority priority = schema::Priority::NORMAL;
  friend auto operator<=>(const Share&, const Share&) = default;
};

// What a job asks of its worker.
struct Needs {
  std::string compiler;
  std::string target;
  std::string team;  // For a trial: the worker must run the target, and have this team's trust.
  bool measures = false;  // The target must be the worker's hardware.
  friend auto operator<=>(const Needs&, const Needs&) = default;
};

struct Abilities {
  std::string compiler;
  std::set<std::string> targets;
  std::set<std::string> runs;
  std::set<std::string> measures;
  std::set<std::string> trusted_by;
  bool trusted_by_all = false;

  bool Meet(const Needs& needs) const {
    if (compiler != needs.compiler) return false;
    if (needs.measures) return measures.contains(needs.target);
    if (needs.team.empty()) return targets.contains(needs.target);
    return runs.contains(needs.target) && (trusted_by_all || trusted_by.contains(needs.team));
  }
  friend auto operator<=>(const Abilities&, const Abilities&) = default;
};

// Without its input, which is looked up when a worker takes it.
struct Job {
  Digest key;
  schema::JobKind kind = schema::JobKind::COMPILE;
  Needs needs;
  uint64_t cost = 0;  // Larger for a longer job of the same kind.
};

}  // namespace kiln
