#include "coordinator/admin_service.h"

#include "base/log.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

using artifacts::SharedEntry;
using artifacts::Usage;

using Request = schema::AdminRequest;
using Answer = schema::FromCoordinator;

constexpr size_t kSliceBytes = size_t{8} << 20;
constexpr size_t kSliceEntries = size_t{64} << 10;

// Writes one slice of the shareable entries, and the key at which the next slice starts. The first
// slice also carries the tuning records.
void Export(artifacts::Store& store, TuningRecords& records, Request::Export::Reader request,
            Answer::Exported::Builder out) {
  std::vector<SharedEntry> slice;
  size_t seen = 0;
  size_t bytes = 0;
  const auto take = [&](const Digest& key, const artifacts::Entry& entry) {
    const schema::Sharing sharing = entry.provenance.sharing;
    const bool wanted = sharing == schema::Sharing::CODE ||
                        (sharing == schema::Sharing::REFERENCE && request.getReferences());
    if (wanted) bytes += entry.size;
    if (++seen > kSliceEntries || (bytes > kSliceBytes && !slice.empty())) {
      out.setNext(AsData(key.view()));
      return false;
    }
    if (wanted) slice.push_back({key, "", sharing, entry.provenance.cost});
    return true;
  };
  store.ScanEntries(
      request.getFrom().size() == 0 ? Digest() : Digest::FromBytes(AsView(request.getFrom())),
      take);
  for (SharedEntry& entry : slice) entry.bytes = store.Get(entry.key).value_or("");
  std::erase_if(slice, [](const SharedEntry& entry) { return entry.bytes.empty(); });
  if (request.getFrom().size() == 0 && !records.all().empty())
    slice.push_back({protocol::AllTuningKey(), records.Export(), schema::Sharing::TUNING});
  auto entries = out.initEntries(slice.size());
  for (uint32_t i = 0; i < entries.size(); ++i) slice[i].Write(entries[i]);
}

// Adds the entries that the store lacks, and returns how many there were. A set of tuning records
// is merged into the store's, and counts as one entry if any record was taken.
uint64_t Import(artifacts::Store& store, TuningRecords& records, const std::string& team,
                capnp::List<schema::SharedEntry>::Reader entries) {
  uint64_t added = 0;
  for (const auto each : entries) {
    const SharedEntry entry = SharedEntry::From(each);
    if (entry.sharing == schema::Sharing::TUNING) {
      added += records.Merge(entry.bytes, artifacts::kImportSupplier).taken > 0 ? 1 : 0;
      continue;
    }
    if (store.Get(entry.key)) continue;
    store.Put(entry.key, entry.bytes,
              {team, {}, {artifacts::kImportSupplier}, entry.sharing, entry.cost});
    ++added;
  }
  return added;
}

void WriteRemoved(const Usage& removed, Answer::Removed::Builder out) {
  out.setEntries(removed.entries);
  out.setBytes(removed.bytes);
}

void WriteVerified(const artifacts::Verified& verified, Answer::Verified::Builder out) {
  out.setEntries(verified.entries);
  Fill(out.initFaults(verified.faults.size()), verified.faults);
  out.setNext(AsData(verified.next));
  for (const std::string& fault : verified.faults) LogWarning("store repaired", {{"fault", fault}});
}

}  // namespace

void AdminService::WriteStats(const Caller& caller, schema::StoreStats::Builder out) {
  const artifacts::SizeLimits& limits = quotas.limits();
  const auto write = [&](const std::string& team, const Usage& usage,
                         schema::StoreStats::Usage::Builder row) {
    row.setTeam(team);
    row.setEntries(usage.entries);
    row.setBytes(usage.bytes);
    row.setLimit(limits.contains(team) ? limits.at(team) : 0);
    const auto counters = builds.cache_statistics().all().find(team);
    if (counters == builds.cache_statistics().all().end()) return;
    row.setKernels(counters->second.kernels);
    row.setCompiled(counters->second.compiled);
    row.setSaved(counters->second.saved.count());
  };
  write("", store.TotalUsage(), out.initTotal());
  std::map<std::string, Usage> teams = store.usage();
  for (const auto& [team, limit] : limits) teams.try_emplace(team);
  for (const auto& [team, counters] : builds.cache_statistics().all()) teams.try_emplace(team);
  std::erase_if(teams, [&](const auto& entry) {
    return entry.first.empty() ||
           (caller.role != schema::Role::ADMIN && entry.first != caller.team);
  });
  auto rows = out.initTeams(teams.size());
  for (uint32_t i = 0; const auto& [team, usage] : teams) write(team, usage, rows[i++]);
  out.setDiskBytes(store.database().DiskBytes());
  out.setReclaiming(store.database().reclaiming());
}

void AdminService::Handle(const Caller& caller, const protocol::Peer& peer, Request::Reader request,
                          Answer::Builder answer) {
  switch (request.which()) {
    case Request::STATS:
      return WriteStats(caller, answer.initStats());
    case Request::VERIFY: {
      const artifacts::Verified verified = store.Verify(std::string(AsView(request.getVerify())));
      if (!verified.faults.empty()) builds.RebuildAfterRemoval(false);
      return WriteVerified(verified, answer.initVerified());
    }
    case Request::COLLECT:
      return WriteRemoved(quotas.CollectNow(request.getCollect().getLimit()), answer.initRemoved());
    case Request::LIMIT: {
      const std::string team = AsString(request.getLimit().getTeam());
      return quotas.SetLimit(team.empty() ? "" : protocol::PlainName(team, "a team"),
                             request.getLimit().getBytes());
    }
    case Request::PURGE:
      access.RequireKnown(AsString(request.getPurge()));
      WriteRemoved(artifacts::Purge(store, AsString(request.getPurge())), answer.initRemoved());
      records.Purge(AsString(request.getPurge()));
      LogInfo("purged", {{"key", AsString(request.getPurge())}});
      return builds.RebuildAfterRemoval(true);
    case Request::SNAPSHOT: {
      Require(peer.proof == protocol::Peer::Proof::kFolder,
              "a backup is made on the coordinator's host, with --store");
      const std::string name = "snapshot-" + RandomName();
      store.database().Snapshot(folder / name);
      return answer.setSnapshot(name);
    }
    case Request::ADD_KEY:
      access.Add(request.getAddKey());
      return access.List(answer.initKeys());
    case Request::EXPORT:
      return Export(store, records, request.getExport(), answer.initExported());
    case Request::IMPORT:
      return answer.setImported(Import(store, records, caller.team, request.getImport()));
    case Request::LIST_KEYS:
      return access.List(answer.initKeys());
    case Request::REVOKE_KEY:
      return access.Revoke(AsString(request.getRevokeKey()));
  }
  throw Unsupported("this coordinator does not know that request");
}

}  // namespace kiln::coordinator
