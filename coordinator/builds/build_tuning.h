#pragma once

#include <functional>
#include <optional>

#include "coordinator/builds/build.h"

namespace kiln::coordinator {

// Decides which tuning records a build gets, and works out which of them it has used.
struct BuildTuning {
  // Returns the key to look up in a remote cache before the build is settled: that of the set that
  // the build names, or else that of all records. Returns nothing if the build has tuning turned
  // off.
  std::optional<Digest> RemoteKeyFor(const Build& build) const;
  // Stores the records that the lookup of `key` found. If the lookup was for all records, it also
  // offers the cache the store's own when the cache lacks any. An error becomes a warning of
  // `remote`.
  void Exchange(const Build& build, const Digest& key,
                const std::optional<artifacts::SharedEntry>& found, RemoteTier& remote) const;
  // Fixes the build's set of records. If that fails, it sets `build.tuning.error`, which all the
  // build's models then get.
  void Settle(Build& build) const;
  // Stores the set of the records that the build's models have used, offers it to `remote`, which
  // may be null, and returns its digest. `kept` is BuildRequest.keptTuning.
  Digest KeepUsed(const Build& build, capnp::List<capnp::Data>::Reader kept,
                  RemoteTier* remote) const;

  artifacts::Store& store;
  TuningRecords& records;
};

}  // namespace kiln::coordinator
