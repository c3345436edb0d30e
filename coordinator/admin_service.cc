#include "coordinator/admin_service.h"

#include <thread>

#include "artifacts/store/purge.h"
#include "base/log.h"
#include "coordinator/storage/snapshots.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

using artifacts::SharedEntry;
using artifacts::Usage;

using Request = schema::AdminRequest;
using Answer = schema::FromCoordinator;

constexpr size_t kExportedBytes = size_t{4} << 20;
constexpr uint32_t kImportsPerSlice = 128;
constexpr std::chrono::milliseconds kWrittenPoll(20);

// Writes one slice of the shareable entries, and the key after which the next slice starts. The
// first slice also carries the tuning records.
void Export(artifacts::Store& store, TuningRecords& records, Request::Export::Reader request,
            Answer::Exported::Builder out) {
  std::optional<Digest> after;
  if (request.getFrom().size() > 0) after = Digest::FromBytes(AsView(request.getFrom()));
  std::vector<SharedEntry> slice;
  std::vector<Digest> keys;
  for (size_t bytes = 0; const auto& [key, entry] : store.Slice(after)) {
    const schema::Sharing sharing = entry.provenance.sharing;
    const bool wanted = sharing == schema::Sharing::CODE ||
                        (sharing == schema::Sharing::REFERENCE && request.getReferences());
    bytes += wanted ? entry.size : 0;
    if (bytes > kExportedBytes && !slice.empty()) break;
    out.setNext(AsData(key.view()));
    if (wanted) slice.push_back({keys.emplace_back(key), "", sharing, entry.provenance.cost});
  }
  store.RequireLoaded(keys);
  std::erase_if(slice, [&](SharedEntry& entry) {
    std::optional<std::string> content = store.Get(entry.key);
    if (content) entry.bytes = std::move(*content);
    return !content;
  });
  if (request.getFrom().size() == 0 && !records.all().empty())
    slice.push_back({protocol::AllTuningKey(), records.Export(), schema::Sharing::TUNING});
  auto entries = out.initEntries(slice.size());
  for (uint32_t i = 0; i < entries.size(); ++i) slice[i].Write(entries[i]);
}

// Adds the entries that the store lacks, and counts them in `added`. A set of tuning records is
// merged into the store's, and counts as one entry if any record was taken.
artifacts::Task Import(artifacts::Store& store, TuningRecords& records, std::string team,
                       capnp::List<schema::SharedEntry>::Reader entries, uint64_t& added) {
  std::vector<Digest> keys;
  for (uint32_t i = 0; i < entries.size(); ++i) {
    if ((i + 1) % kImportsPerSlice == 0) co_yield artifacts::Task::Pause();
    const SharedEntry entry = SharedEntry::From(entries[i]);
    Require(entry.sharing != schema::Sharing::NONE, "an entry is of a kind that is not shared");
    if (entry.sharing == schema::Sharing::TUNING) {
      added += records.Merge(entry.bytes, artifacts::kImportSupplier).taken > 0 ? 1 : 0;
      continue;
    }
    const std::optional<artifacts::Entry> old = store.Find(keys.emplace_back(entry.key));
    if (old && (old->object || store.Get(entry.key))) continue;
    store.Put(entry.key, entry.bytes,
              {team, {}, {artifacts::kImportSupplier}, entry.sharing, entry.cost});
    ++added;
  }
  while (!store.IsWritten(keys))
    co_yield artifacts::Task::Work([] { std::this_thread::sleep_for(kWrittenPoll); });
  store.Commit();
}

void WriteRemoved(const Usage& removed, Answer::Removed::Builder out) {
  out.setEntries(removed.entries);
  out.setBytes(removed.bytes);
}

void Verify(AdminService& service, Call& call) {
  const auto entries = std::make_shared<uint64_t>();
  const Done done = call.Then([&service, entries](Answer::Builder answer) {
    auto out = answer.initVerified();
    out.setEntries(*entries);
    const std::vector<std::string> faults = service.store.TakeFaults();
    Fill(out.initFaults(faults.size()), faults);
    const std::vector<std::string> losses = service.health.LossesOf("");
    Fill(out.initLosses(losses.size()), losses);
  });
  service.health.Verify([done, entries](const std::optional<Error>& error, uint64_t count) {
    *entries = count;
    done(error);
  });
}

void Collect(Quotas& quotas, Call& call, uint64_t limit) {
  const auto removed = std::make_shared<Usage>();
  const Done done = call.Then(
      [removed](Answer::Builder answer) { WriteRemoved(*removed, answer.initRemoved()); });
  quotas.CollectNow(limit, [done, removed](const std::optional<Error>& error, const Usage& usage) {
    *removed = usage;
    done(error ? std::optional(error->In(Cat("after removing ", usage.bytes, " bytes"))) : error);
  });
}

void Purge(AdminService& service, const Caller& caller, Call& call, const std::string& supplier) {
  service.access.RequireKnown(supplier);
  const auto removed = std::make_shared<Usage>();
  service.background.Start(
      artifacts::Purge(service.store, supplier, *removed),
      call.Then([&service, removed, supplier, author = caller.author()](Answer::Builder answer) {
        service.records.Purge(supplier);
        WriteChange(service.store, {}, author,
                    {"purged", "key", supplier, "", Cat(removed->entries, " entries")});
        service.builds.RebuildAfterRemoval(true);
        WriteRemoved(*removed, answer.initRemoved());
      }));
}

}  // namespace

void AdminService::WriteStats(const Caller& caller, schema::StoreStats::Builder out) {
  const artifacts::BytesByTeam& limits = quotas.limits();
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
  out.setDiskBytes(store.DiskBytes());
  out.setFreeBytes(store.disk().FreeBytes());
  out.setBackedUp(TimeOfLastBackup(store).count());
}

void AdminService::WriteTroubles(const Caller& caller, const std::string& trouble,
                                 schema::Overview::Builder out) {
  std::vector<std::string> troubles = health.LossesOf(caller.all_teams ? "" : caller.team);
  for (const std::string& fault : store.faults()) {
    if (caller.role == schema::Role::ADMIN && std::ranges::count(troubles, fault) == 0)
      troubles.push_back(fault);
  }
  if (!trouble.empty()) troubles.insert(troubles.begin(), trouble);
  Fill(out.initTroubles(troubles.size()), troubles);
}

void AdminService::Handle(const Caller& caller, Call& call, Request::Reader request,
                          Answer::Builder answer) {
  switch (request.which()) {
    case Request::STATS:
      return WriteStats(caller, answer.initStats());
    case Request::VERIFY:
      return Verify(*this, call);
    case Request::COLLECT:
      return Collect(quotas, call, request.getCollect().getLimit());
    case Request::LIMIT: {
      const std::string team = AsString(request.getLimit().getTeam());
      return quotas.SetLimit(team.empty() ? "" : protocol::PlainName(team, "a team"),
                             request.getLimit().getBytes(), caller.author());
    }
    case Request::PURGE:
      return Purge(*this, caller, call, AsString(request.getPurge()));
    case Request::SNAPSHOT:
      throw Unsupported("this store has format version ", artifacts::kStoreVersion,
                        ", so back it up with the coordinator's own version of Kiln");
    case Request::BEGIN_BACKUP:
      Require(call.peer().proof == protocol::Peer::Proof::kFolder,
              "a backup is made on the coordinator's host, with --store");
      return health.WhenChecked(call.Then([this](Answer::Builder out) {
        MakeSnapshot(store, out.initBackup());
        out.getBackup().setWhole(health.LossesOf("").empty());
      }));
    case Request::END_BACKUP:
      return NoteBackup(store);
    case Request::LIST_CHANGES:
      return ListChanges(store, answer);
    case Request::ADD_KEY:
      access.Add(request.getAddKey(), caller.author());
      return access.List(answer.initKeys());
    case Request::EXPORT:
      return Export(store, records, request.getExport(), answer.initExported());
    case Request::IMPORT: {
      const auto added = std::make_shared<uint64_t>();
      return background.Start(Import(store, records, caller.team, request.getImport(), *added),
                              call.Then([added](Answer::Builder out) { out.setImported(*added); }));
    }
    case Request::LIST_KEYS:
      return access.List(answer.initKeys());
    case Request::REVOKE_KEY:
      return access.Revoke(AsString(request.getRevokeKey()), caller.author());
  }
  throw Unsupported("this coordinator does not know that request");
}

}  // namespace kiln::coordinator
