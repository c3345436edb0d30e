#include "coordinator/admin_desk.h"

#include "protocol/log.h"

namespace kiln {
namespace {

using Request = schema::AdminRequest;
using Answer = schema::FromCoordinator;

void WriteStats(Store& store, const SizeLimits& limits, schema::StoreStats::Builder out) {
  const auto write = [&](const std::string& team, const Usage& usage,
                         schema::StoreStats::Usage::Builder row) {
    row.setTeam(team);
    row.setEntries(usage.entries);
    row.setBytes(usage.bytes);
    row.setLimit(limits.contains(team) ? limits.at(team) : 0);
  };
  write("", store.TotalUsage(), out.initTotal());
  std::map<std::string, Usage> teams = store.usage();
  for (const auto& [team, limit] : limits) teams.try_emplace(team);
  teams.erase("");
  auto rows = out.initTeams(teams.size());
  for (uint32_t i = 0; const auto& [team, usage] : teams) write(team, usage, rows[i++]);
  out.setDiskBytes(store.database().DiskBytes());
  out.setReclaiming(store.database().reclaiming());
}

void WriteRemoved(const Usage& removed, Answer::Removed::Builder out) {
  out.setEntries(removed.entries);
  out.setBytes(removed.bytes);
}

void WriteVerified(const Verified& verified, Answer::Verified::Builder out) {
  out.setEntries(verified.entries);
  Fill(out.initFaults(verified.faults.size()), verified.faults);
  out.setNext(AsData(verified.next));
  for (const std::string& fault : verified.faults) LogWarning("store mended", {{"fault", fault}});
}

}  // namespace

void AdminDesk::Handle(const Peer& peer, Request::Reader request, Answer::Builder answer) {
  switch (request.which()) {
    case Request::STATS:
      return WriteStats(store, space.limits(), answer.initStats());
    case Request::VERIFY: {
      const Verified verified = store.Verify(std::string(AsView(request.getVerify())));
      if (!verified.faults.empty()) builds.Mend(false);
      return WriteVerified(verified, answer.initVerified());
    }
    case Request::COLLECT:
      return WriteRemoved(space.CollectNow(request.getCollect().getLimit()), answer.initRemoved());
    case Request::LIMIT: {
      const std::string team = AsString(request.getLimit().getTeam());
      return space.SetLimit(team.empty() ? "" : PlainName(team, "a team"),
                            request.getLimit().getBytes());
    }
    case Request::PURGE:
      access.RequireKnown(AsString(request.getPurge()));
      WriteRemoved(Purge(store, AsString(request.getPurge())), answer.initRemoved());
      LogInfo("purged", {{"key", AsString(request.getPurge())}});
      return builds.Mend(true);
    case Request::SNAPSHOT: {
      Require(peer.proof == Peer::Proof::kFolder,
              "a backup is made on the coordinator's host, with --store");
      const std::string name = "snapshot-" + RandomName();
      store.database().Snapshot(folder / name);
      return answer.setSnapshot(name);
    }
    case Request::ADD_KEY:
      access.Add(request.getAddKey());
      return access.List(answer.initKeys());
    case Request::LIST_KEYS:
      return access.List(answer.initKeys());
    case Request::REVOKE_KEY:
      return access.Revoke(AsString(request.getRevokeKey()));
  }
  throw Unsupported("this coordinator does not know that request");
}

}  // namespace kiln
