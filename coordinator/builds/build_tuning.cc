#include "coordinator/builds/build_tuning.h"

#include "artifacts/store/purge.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator {

using artifacts::TuningSet;
using protocol::kNoTuning;
using protocol::TuningSetKey;

std::optional<Digest> BuildTuning::RemoteKeyFor(const Build& build) const {
  if (build.tuning.setting == kNoTuning) return std::nullopt;
  const std::optional<Digest> pinned = Digest::FromText(build.tuning.setting);
  return pinned ? TuningSetKey(*pinned) : protocol::AllTuningKey();
}

void BuildTuning::Exchange(const Build& build, const Digest& key,
                           const std::optional<artifacts::SharedEntry>& found,
                           RemoteTier& remote) const try {
  if (key != protocol::AllTuningKey()) {
    if (found) records.Keep(TuningSet::From(found->bytes), build.share.team);
    return;
  }
  if (found ? !records.Merge(found->bytes, artifacts::kRemoteSupplier).ahead
            : records.all().empty())
    return;
  remote.Distrust(key);
  if (remote.Wants(key)) remote.Offer({key, records.Export(), schema::Sharing::TUNING});
} catch (...) {
  remote.Warn(Cat("has tuning records that are left out: ", CurrentError().what()));
}

void BuildTuning::Settle(Build& build) const {
  Build::Tuning& tuning = build.tuning;
  tuning.settled = true;
  try {
    const std::shared_ptr<const NamedSet> set = records.SetFor(tuning.setting);
    // The set is stored because a kept build must get the same records after a restart.
    if (set && build.kept) records.Keep(set->set, build.share.team);
    tuning = {set ? set->digest.Hex() : kNoTuning, true, set};
  } catch (...) {
    tuning.error = CurrentError();
  }
}

Digest BuildTuning::KeepUsed(const Build& build, capnp::List<capnp::Data>::Reader kept,
                             RemoteTier* remote) const {
  std::set<Digest> keys;
  for (const auto& [index, model] : build.models) {
    if (model.state != BuildModel::State::kSucceeded || build.tuning.setting == kNoTuning) continue;
    const std::optional<artifacts::Entry> manifest = store.Find(*model.artifact);
    if (manifest && !manifest->provenance.references.empty())
      keys.insert(manifest->provenance.references.back());
  }
  TuningSet used;
  for (const Digest& key : keys) {
    const std::optional<std::string> bytes = store.Get(key);
    if (!bytes) throw Transient("the store has lost the tuning records of a model");
    used.schedules.merge(TuningSet::From(*bytes).schedules);
  }
  // All the build's records stand in for a set that has been collected, and give the same bundles.
  for (const auto set : kept) {
    const std::optional<std::string> bytes =
        store.Get(TuningSetKey(Digest::FromBytes(AsView(set))));
    if (bytes) used.schedules.merge(TuningSet::From(*bytes).schedules);
    if (!bytes && build.tuning.set) used = build.tuning.set->set;
  }
  const Digest digest = records.Keep(used, build.share.team);
  if (remote != nullptr && remote->Wants(TuningSetKey(digest)))
    remote->Offer({TuningSetKey(digest), used.Bytes()});
  return digest;
}

}  // namespace kiln::coordinator
