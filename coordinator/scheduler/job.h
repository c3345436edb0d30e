#pragma once

// The types in which jobs and workers are described to the scheduler.

#include <set>
#include <string>

#include "base/digest.h"
#include "protocol/schema/farm.capnp.h"

namespace kiln::coordinator {

// The team and the priority that a job is charged to. Workers are divided fairly among shares.
struct Share {
  std::string team;
  schema::Priority priority = schema::Priority::NORMAL;
  friend auto operator<=>(const Share&, const Share&) = default;
};

// What a job asks of its worker.
struct Requirements {
  std::string compiler;
  std::string target;
  // Set only for a trial, whose worker must be able to run the target and be trusted by this team.
  std::string team;
  bool measures = false;  // If set, the target must match the worker's own hardware.
  friend auto operator<=>(const Requirements&, const Requirements&) = default;
};

// Which jobs a worker can take.
struct Capabilities {
  std::string compiler;
  std::set<std::string> targets;     // The targets that it compiles for.
  std::set<std::string> runs;        // The targets whose bundles it can run.
  std::set<std::string> measures;    // The targets that match its hardware, for tuning.
  std::set<std::string> trusted_by;  // The teams whose weights it may see.
  bool trusted_by_all = false;

  bool Meet(const Requirements& requirements) const {
    if (compiler != requirements.compiler) return false;
    if (requirements.measures) return measures.contains(requirements.target);
    if (requirements.team.empty()) return targets.contains(requirements.target);
    return runs.contains(requirements.target) &&
           (trusted_by_all || trusted_by.contains(requirements.team));
  }
  friend auto operator<=>(const Capabilities&, const Capabilities&) = default;
};

// A job as the scheduler knows it. Its input is fetched from its JobOwner when a worker takes it.
struct Job {
  Digest key;
  schema::JobKind kind = schema::JobKind::COMPILE;
  Requirements requirements;
  uint64_t cost = 0;  // Larger for a longer job of the same kind.
};

}  // namespace kiln::coordinator
