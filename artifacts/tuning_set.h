#pragma once

#include <map>
#include <string>
#include <string_view>

#include "artifacts/digest.h"
#include "protocol/tuning.capnp.h"

namespace kiln {

// Throws an invalid-input error for another format version.
capnp::List<schema::TuningRecord>::Reader RecordsIn(schema::TuningSet::Reader set);

// Of tuning records, just what decides a bundle: a schedule for each of some kernels.
struct TuningSet {
  static TuningSet From(std::string_view bytes);
  // A canonical schema::TuningSet. Its digest is the set's name.
  std::string Bytes() const;

  // The Plan with these schedules in its jobs. It names the part of the set that it takes, which is
  // added to `used`.
  std::string ApplyTo(std::string_view plan, TuningSet& used) const;

  std::map<Digest, std::string> schedules;  // By TunedKernelOf.
};

}  // namespace kiln
