#include "client/admin/maintenance.h"

#include <thread>

namespace kiln::client {
namespace {

constexpr std::chrono::milliseconds kReclaimPoll(100);

Farm::Answer AskForStatistics(Farm& farm) {
  return farm.Ask(AsAdmin([](auto request) { request.setStats(); }));
}

StoreUsage UsageOf(schema::StoreStats::Usage::Reader usage) {
  return {AsString(usage.getTeam()), usage.getEntries(), usage.getBytes(), usage.getLimit()};
}

Removed RemovedBy(const Farm::Answer& answer) {
  return {answer->getRemoved().getEntries(), answer->getRemoved().getBytes()};
}

}  // namespace

StoreStatistics StatisticsOfStore(Farm& farm) {
  const Farm::Answer answer = AskForStatistics(farm);
  StoreStatistics statistics{.total = UsageOf(answer->getStats().getTotal()),
                             .disk_bytes = answer->getStats().getDiskBytes(),
                             .free_bytes = answer->getStats().getFreeBytes(),
                             .backed_up = WallTime(answer->getStats().getBackedUp())};
  for (const auto team : answer->getStats().getTeams()) statistics.teams.push_back(UsageOf(team));
  return statistics;
}

// A coordinator of release 0.1 answers in slices.
Verified VerifyStore(Farm& farm) {
  Verified verified;
  std::string next;
  do {
    const Farm::Answer answer =
        farm.Ask(AsAdmin([&](auto request) { request.setVerify(AsData(next)); }));
    const auto found = answer->getVerified();
    verified.entries += found.getEntries();
    for (const auto fault : found.getFaults()) verified.faults.push_back(AsString(fault));
    for (const auto loss : found.getLosses()) verified.losses.push_back(AsString(loss));
    next = AsView(found.getNext());
  } while (!next.empty());
  return verified;
}

std::vector<LoggedChange> ChangesOfStore(Farm& farm) {
  const Farm::Answer answer = farm.Ask(AsAdmin([](auto request) { request.setListChanges(); }));
  std::vector<LoggedChange> changes;
  for (const auto each : answer->getChanges()) {
    changes.emplace_back(WallTime(each.getTime()), AsString(each.getEvent()),
                         AsString(each.getSubject()), AsString(each.getTeam()),
                         AsString(each.getBy()), AsString(each.getUser()),
                         AsString(each.getDetail()));
  }
  return changes;
}

void SetStoreLimit(const std::string& team, uint64_t bytes, Farm& farm) {
  farm.Ask(AsAdmin([&](schema::AdminRequest::Builder request) {
    request.initLimit().setTeam(team);
    request.getLimit().setBytes(bytes);
  }));
}

Removed CollectGarbage(uint64_t limit, Farm& farm) {
  const Removed removed =
      RemovedBy(farm.Ask(AsAdmin([&](auto request) { request.initCollect().setLimit(limit); })));
  while (AskForStatistics(farm)->getStats().getReclaiming())
    std::this_thread::sleep_for(kReclaimPoll);
  return removed;
}

Removed PurgeSupplier(const std::string& key, Farm& farm) {
  return RemovedBy(farm.Ask(AsAdmin([&](auto request) { request.setPurge(key); })));
}

}  // namespace kiln::client
