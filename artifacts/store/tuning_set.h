#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/digest.h"
#include "protocol/schema/tuning.capnp.h"

namespace kiln::artifacts {

// Returns the set's records. Throws an invalid-input error if it has another format version.
capnp::List<schema::TuningRecord>::Reader RecordsIn(schema::TuningSet::Reader set);

// The part of a set of tuning records that affects a bundle: the schedule of each tuned kernel.
struct TuningSet {
  static TuningSet From(std::string_view bytes);
  // Returns a canonical schema::TuningSet. Its digest is the name of the set.
  std::string Bytes() const;

  // Returns the serialised Plan with these schedules set in its compile jobs. The schedules that
  // were applied are added to `used`. Unless `used` is empty, the plan records its digest.
  std::string ApplyTo(std::string_view plan, TuningSet& used) const;

  std::map<Digest, std::string> schedules;  // Keyed by protocol::TunedKernelOf.
};

}  // namespace kiln::artifacts
