#include "coordinator/tallies.h"

#include "protocol/store.capnp.h"

namespace kiln {
namespace {

constexpr const char* kTallyRecords = "tally/";

}  // namespace

Tallies::Tallies(Store& store) : store_(store) {
  store.ForEachRecord(kTallyRecords, [&](std::string_view team, std::string_view record) {
    const Parsed<schema::Tally> tally(record);
    all_[std::string(team)] = {tally->getKernels(), tally->getCompiled(),
                               WallTime(tally->getSaved())};
  });
}

Tallies::~Tallies() { Save(); }

void Tallies::Count(const std::string& team, const Ending& ending) {
  Tally& tally = all_[team];
  tally.kernels += ending.kernels.size();
  for (const auto& [key, use] : ending.kernels) tally.compiled += use.compiled ? 1 : 0;
  tally.saved += ending.saved;
  unsaved_.insert(team);
}

void Tallies::Save() try {
  Batch batch;
  for (const std::string& team : unsaved_) {
    Draft<schema::Tally> record;
    record->setKernels(all_[team].kernels);
    record->setCompiled(all_[team].compiled);
    record->setSaved(all_[team].saved.count());
    batch.emplace_back(kTallyRecords + team, record.Bytes());
  }
  if (!batch.empty()) store_.WriteRecords(std::move(batch), Durability::kSurvivesTheProcess);
  unsaved_.clear();
} catch (...) {
  return;
}

}  // namespace kiln
