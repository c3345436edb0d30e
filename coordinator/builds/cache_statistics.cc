#include "coordinator/builds/cache_statistics.h"

#include "protocol/schema/store.capnp.h"

namespace kiln::coordinator {
namespace {

constexpr const char* kCounterRecords = "tally/";

}  // namespace

CacheStatistics::CacheStatistics(artifacts::Store& store) : store_(store) {
  store.ForEachRecord(kCounterRecords, [&](std::string_view team, std::string_view record) {
    const Parsed<schema::CacheCounters> counters(record);
    all_[std::string(team)] = {counters->getKernels(), counters->getCompiled(),
                               WallTime(counters->getSaved())};
  });
}

CacheStatistics::~CacheStatistics() { Save(); }

void CacheStatistics::Count(const std::string& team, const ModelOutcome& outcome) {
  CacheCounters& counters = all_[team];
  counters.kernels += outcome.kernels.size();
  for (const auto& [key, use] : outcome.kernels) counters.compiled += use.compiled ? 1 : 0;
  counters.saved += outcome.saved;
  unsaved_.insert(team);
}

void CacheStatistics::Save() try {
  artifacts::Batch batch;
  for (const std::string& team : unsaved_) {
    Draft<schema::CacheCounters> record;
    record->setKernels(all_[team].kernels);
    record->setCompiled(all_[team].compiled);
    record->setSaved(all_[team].saved.count());
    batch.emplace_back(kCounterRecords + team, record.Bytes());
  }
  if (!batch.empty()) store_.WriteRecords(batch, artifacts::Durability::kSurvivesTheProcess);
  unsaved_.clear();
} catch (...) {
  return;
}

}  // namespace kiln::coordinator
