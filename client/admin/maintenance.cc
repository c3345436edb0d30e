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
                             .disk_bytes = answer->getStats().getDiskBytes()};
  for (const auto team : answer->getStats().getTeams()) statistics.teams.push_back(UsageOf(team));
  return statistics;
}

uint64_t VerifyStore(Farm& farm, const std::function<void(const std::string&)>& repaired) {
  uint64_t entries = 0;
  std::string next;
  do {
    const Farm::Answer answer =
        farm.Ask(AsAdmin([&](auto request) { request.setVerify(AsData(next)); }));
    entries += answer->getVerified().getEntries();
    for (const auto fault : answer->getVerified().getFaults()) repaired(AsString(fault));
    next = AsView(answer->getVerified().getNext());
  } while (!next.empty());
  return entries;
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
