#include "coordinator/storage/change_log.h"

#include <format>

#include "base/log.h"
#include "base/message.h"

namespace kiln::coordinator {
namespace {

constexpr const char* kChangeRecords = "change/";
constexpr const char* kChangeCountRecord = "changes";
constexpr uint64_t kChangesKept = 10'000;

std::string ChangeRecord(uint64_t number) {
  return std::format("{}{:016x}", kChangeRecords, number);
}

std::string RequestRecord(const std::string& team, uint64_t request) {
  return std::format("request/{}/{:x}", team, request);
}

void DropOldChange(artifacts::Store& store, uint64_t number, artifacts::Batch& records) {
  records.emplace_back(ChangeRecord(number), std::nullopt);
  const std::optional<std::string> bytes = store.ReadRecord(ChangeRecord(number));
  if (!bytes) return;
  if (const Parsed<schema::Change> line(*bytes); line->getRequest() != 0)
    records.emplace_back(RequestRecord(AsString(line->getTeam()), line->getRequest()),
                         std::nullopt);
}

}  // namespace

bool WasCarriedOut(artifacts::Store& store, const std::string& team, uint64_t request) {
  return request != 0 && store.ReadRecord(RequestRecord(team, request));
}

void WriteChange(artifacts::Store& store, artifacts::Batch records, const Author& author,
                 const LoggedChange& change) {
  Draft<schema::Change> line;
  line->setTime(WallTime(store.Now()).count());
  line->setEvent(change.event);
  line->setBy(author.key);
  line->setUser(author.user);
  line->setTeam(change.team);
  line->setSubject(change.subject);
  line->setDetail(change.detail);
  line->setRequest(change.request);
  if (change.request != 0) records.emplace_back(RequestRecord(change.team, change.request), "");
  const uint64_t count = std::stoull(store.ReadRecord(kChangeCountRecord).value_or("0"));
  records.emplace_back(ChangeRecord(count), line.Bytes());
  records.emplace_back(kChangeCountRecord, std::to_string(count + 1));
  if (count >= kChangesKept) DropOldChange(store, count - kChangesKept, records);
  store.WriteRecords(records);
  LogInfo(change.event, {{change.kind, change.subject},
                         {"team", change.team},
                         {"detail", change.detail},
                         {"by", author.key},
                         {"user", author.user}});
}

void ListChanges(artifacts::Store& store, schema::FromCoordinator::Builder answer) {
  std::vector<Parsed<schema::Change>> changes;
  store.ForEachRecord(kChangeRecords,
                      [&](std::string_view, std::string_view line) { changes.emplace_back(line); });
  auto list = answer.initChanges(changes.size());
  for (uint32_t i = 0; i < list.size(); ++i) list.setWithCaveats(i, *changes[i]);
}

}  // namespace kiln::coordinator
