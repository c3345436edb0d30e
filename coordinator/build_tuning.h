#pragma once

#include <functional>
#include <optional>

#include "coordinator/build.h"

namespace kiln {

// Which tuning records a build gets, and which it has used.
struct BuildTuning {
  // The key to ask a remote cache for before the build is settled, if there is one.
  std::optional<Digest> RemoteKeyFor(const Build& build) const;
  // Takes what the cache had, and gives it the records that it lacks.
  void Exchange(const Build& build, const Digest& key, const std::optional<SharedEntry>& found,
                RemoteTier& remote) const;
  // Gives the build its set, or the error that all its models end with.
  void Settle(Build& build) const;
  // Stores the set of the records that its models have used, and offers it to `remote`, which may
  // be null.
  Digest KeepUsed(const Build& build, RemoteTier* remote) const;

  Store& store;
  TuningRecords& records;
};

}  // namespace kiln
