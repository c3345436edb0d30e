#include "artifacts/store/records.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>
#include <vector>

namespace kiln::artifacts {
namespace {

constexpr size_t kMaxSuspectsNamed = 50;

Batch JournalledRecords(Database& database) {
  Batch records;
  const auto add = [&](std::string_view row, std::string_view value) {
    if (!IsDispensable(row.substr(1))) records.emplace_back(row.substr(1), value);
    return true;
  };
  // The results are many, so the scan leaps over them. The character '0' follows '/'.
  database.Scan(kRecordRows, [&](std::string_view row, std::string_view value) {
    return row < "rresult/" && add(row, value);
  });
  database.Scan(kRecordRows, add, "rresult0");
  return records;
}

std::string FaultOfBothCopies(const Batch& records) {
  std::vector<std::string> suspects;
  for (const auto& [name, value] : records) {
    if (name.starts_with("tag/") || name.starts_with("key/")) suspects.push_back(name);
  }
  std::ranges::stable_partition(suspects, [](const auto& name) { return name.starts_with("tag"); });
  const size_t more = suspects.size() - std::min(suspects.size(), kMaxSuspectsNamed);
  suspects.resize(suspects.size() - more);
  return Cat(
      "the records have no intact copy, so builds, tags and keys may be missing, and the latest "
      "moves of tags and revocations of keys may be undone",
      suspects.empty() ? "" : "; check " + Join(suspects),
      more == 0 ? "" : Cat(" and ", more, " more"));
}

}  // namespace

bool IsDispensable(std::string_view name) {
  constexpr std::array kDispensable = {"result/", "tally/", "tuning-run/", "clock"};
  return std::ranges::any_of(kDispensable,
                             [&](const char* prefix) { return name.starts_with(prefix); });
}

Batch::value_type Records::RowOf(const Position& position) {
  return {kPositionRow, std::string(reinterpret_cast<const char*>(&position), sizeof(position))};
}

Records::Position Records::PositionOf(Database& database) {
  Position position;
  database.Read(kPositionRow)
      .value_or("")
      .copy(reinterpret_cast<char*>(&position), sizeof(position));
  return position;
}

Records::Comparison Records::Compare(Database& database) {
  const Journal::State journal = journal_.Read();
  const Position own = PositionOf(database);
  // A crash between the two writes of a change leaves the journal behind. That is no fault.
  const bool damaged = journal.damaged || (journal.sequence < own.synced && !journal_is_stale_);
  journal_is_stale_ |=
      journal.missing || journal.damaged || journal.torn || journal.sequence < own.sequence;
  position_ = {own.sequence, std::max(own.synced, std::min(own.sequence, journal.synced))};
  return {damaged, own.sequence < journal.sequence, own.sequence < journal.synced};
}

bool Records::IsOutdated(Database& database, const std::string& name) {
  const std::optional<std::string> own = database.Read(kRecordRows + name);
  std::optional<std::string> latest = own;
  journal_.Read([&](uint64_t, const Batch& changes) {
    for (const auto& [changed, value] : changes) {
      if (changed == name) latest = value;
    }
  });
  return latest != own;
}

std::optional<std::string> Records::Restore(Database& database) {
  struct Latest {
    uint64_t sequence;
    std::optional<std::string> value;
  };
  std::map<std::string, Latest> latest;
  const Journal::State journal = journal_.Read([&](uint64_t sequence, const Batch& changes) {
    for (const auto& [name, value] : changes) latest[name] = {sequence, value};
  });
  const Position own = PositionOf(database);
  const bool whole = !journal.missing && !journal.damaged && journal.sequence >= own.synced;
  Batch batch;
  for (const auto& [name, value] : JournalledRecords(database)) {
    const auto found = latest.find(name);
    if (found == latest.end()) {
      if (whole) batch.emplace_back(kRecordRows + name, std::nullopt);
    } else if (!whole && found->second.sequence <= own.sequence) {
      latest.erase(found);  // The journal may have lost a later change that the database has.
    }
  }
  for (auto& [name, record] : latest) batch.emplace_back(kRecordRows + name, record.value);
  position_ = {std::max(own.sequence, journal.sequence), 0};
  batch.push_back(RowOf(position_));
  database.Write(batch, Durability::kSurvivesTheMachine);
  journal_is_stale_ = !whole || journal.torn || journal.sequence < own.sequence;
  if (whole) return std::nullopt;
  return FaultOfBothCopies(JournalledRecords(database));
}

// The database is synced first, so that the journal is never ahead of it by a synced change.
void Records::RewriteJournal(Database& database) {
  database.Write({RowOf(position_)}, Durability::kSurvivesTheMachine);
  journal_is_stale_ = true;
  journal_.Rewrite(position_.sequence, JournalledRecords(database));
  journal_is_stale_ = false;
  position_.synced = position_.sequence;
}

void Records::Write(Database& database, const Batch& records, Durability durability) {
  Batch rows;
  Batch journalled;
  for (const auto& [name, value] : records) {
    rows.emplace_back(kRecordRows + name, value);
    if (!IsDispensable(name)) journalled.emplace_back(name, value);
  }
  if (journalled.empty()) return database.Write(rows, durability);
  // A write that fails may still take effect, so its number is used up.
  ++position_.sequence;
  rows.push_back(RowOf(position_));
  const bool was_stale = std::exchange(journal_is_stale_, true);
  database.Write(rows, durability);
  if (was_stale) return RewriteJournal(database);
  try {
    journal_.Append(position_.sequence, journalled, durability);
  } catch (const Error&) {
    return RewriteJournal(database);
  }
  journal_is_stale_ = false;
  if (durability == Durability::kSurvivesTheMachine) position_.synced = position_.sequence;
}

void Records::Maintain(Database& database) {
  if (journal_is_stale_ || journal_.should_shrink()) RewriteJournal(database);
}

}  // namespace kiln::artifacts
