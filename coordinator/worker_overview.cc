#include "coordinator/worker_overview.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/message.h"

namespace kiln::coordinator {
namespace {

// Returns the pools in which tries have failed, those in quarantine first.
std::vector<const Pool*> FailingPools(const Scheduler& scheduler) {
  std::vector<const Pool*> pools;
  for (const std::shared_ptr<Pool>& pool : scheduler.pools().all()) {
    if (pool->tries_failed > 0) pools.push_back(pool.get());
  }
  std::ranges::stable_sort(pools, std::greater(), [](const Pool* pool) {
    return std::pair(!pool->quarantine.empty(), pool->tries_failed);
  });
  return pools;
}

void WritePools(const Scheduler& scheduler, schema::Overview::Builder out) {
  const std::vector<const Pool*> pools = FailingPools(scheduler);
  auto list = out.initPools(pools.size());
  for (uint32_t i = 0; const Pool* pool : pools) {
    auto row = list[i++];
    row.setHost(pool->host);
    row.setWorkers(pool->workers);
    row.setTriesFailed(pool->tries_failed);
    row.setLastFailure(pool->last_failure);
    row.setQuarantine(pool->quarantine);
    if (!pool->quarantine.empty()) {
      row.setSecondsLeft(
          std::chrono::ceil<std::chrono::seconds>(pool->quarantined_until - scheduler.now())
              .count());
    }
  }
}

}  // namespace

void WriteWorkers(const Scheduler& scheduler, schema::Overview::Builder out) {
  struct Group {
    const WorkerInfo* info;
    uint32_t count = 0;
    uint32_t busy = 0;
  };
  std::map<std::tuple<std::string, std::string, uint64_t>, Group> groups;
  for (const auto& [name, worker] : scheduler.workers()) {
    Group& group =
        groups
            .try_emplace({worker.info.host, worker.info.hardware, worker.pool->kind}, &worker.info)
            .first->second;
    ++group.count;
    group.busy += worker.lease ? 1 : 0;
  }
  auto workers = out.initWorkers(groups.size());
  for (uint32_t i = 0; const auto& [kind, group] : groups) {
    const Capabilities& capabilities = group.info->capabilities;
    auto row = workers[i++];
    row.setCount(group.count);
    row.setBusy(group.busy);
    auto stated = row.initCapabilities();
    stated.setHost(group.info->host);
    stated.setHardware(group.info->hardware);
    stated.setCompiler(capabilities.compiler);
    Fill(stated.initTargets(capabilities.targets.size()), capabilities.targets);
    Fill(stated.initRuns(capabilities.runs.size()), capabilities.runs);
    Fill(stated.initMeasures(capabilities.measures.size()), capabilities.measures);
  }
  WritePools(scheduler, out);
}

std::vector<Metrics::Host> FailingHosts(const Scheduler& scheduler) {
  std::map<std::string, Metrics::Host> by_name;
  for (const Pool* pool : FailingPools(scheduler)) {
    by_name.try_emplace(pool->host, pool->host, pool->quarantine).first->second.tries_failed +=
        pool->tries_failed;
  }
  std::vector<Metrics::Host> hosts;
  for (auto& [name, host] : by_name) hosts.push_back(std::move(host));
  return hosts;
}

}  // namespace kiln::coordinator
