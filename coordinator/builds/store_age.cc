#include "coordinator/builds/store_age.h"

#include <algorithm>

#include "base/message.h"
#include "protocol/schema/store.capnp.h"

namespace kiln::coordinator {
namespace {

constexpr const char* kAgeRecord = "clock";

}  // namespace

StoreAge::StoreAge(artifacts::Store& store, std::function<WallTime()> clock, WallTime longest_gap)
    : store_(store), clock_(std::move(clock)) {
  const std::optional<std::string> record = store.ReadRecord(kAgeRecord);
  if (!record) return;
  const Parsed<schema::StoreAge> saved(*record);
  age_ = WallTime(saved->getAge()) +
         std::clamp(clock_() - WallTime(saved->getTime()), WallTime(), longest_gap);
}

void StoreAge::Save() try {
  Draft<schema::StoreAge> record;
  record->setAge(age_.count());
  record->setTime(clock_().count());
  store_.WriteRecords({{kAgeRecord, record.Bytes()}}, artifacts::Durability::kSurvivesTheProcess);
} catch (...) {
  return;
}

}  // namespace kiln::coordinator
