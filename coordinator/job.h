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
  friend auto operator<=>(const Needs&, const Needs&) = default;
};

struct Abilities {
  std::string compiler;
  std::set<std::string> targets;

  bool Meet(const Needs& needs) const {
    return compiler == needs.compiler && targets.contains(needs.target);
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
