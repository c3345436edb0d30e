#include "artifacts/store/mirror.h"

#include <algorithm>
#include <span>

#include "artifacts/store/entry.h"
#include "artifacts/store/records.h"
#include "base/message.h"

namespace kiln::artifacts {
namespace {

constexpr const char* kMarkRows = "p";
constexpr const char* kFollowedRow = "followed";
constexpr size_t kRowsPerLookUp = 1000;
constexpr uint64_t kMostQueuedBytes = uint64_t{16} << 20;
// A commit that the ledger can never take would end one term after another.
constexpr uint64_t kMostWrittenBytes = uint64_t{256} << 20;

bool HasRows(Database& database, const char* prefix) {
  bool found = false;
  database.Scan(prefix, [&](std::string_view, std::string_view) { return !(found = true); });
  return found;
}

Batch Unmarking(const Batch& rows) {
  Batch batch;
  for (const auto& [row, value] : rows) batch.emplace_back(kMarkRows + row, std::nullopt);
  return batch;
}

}  // namespace

bool Mirror::IsUnwrittenEntry(Database& database, const std::string& row) {
  const std::optional<std::string> value =
      row.starts_with(kEntryRows) ? database.Read(row) : std::nullopt;
  const std::optional<Entry> entry = value ? DecodeEntry(*value) : std::nullopt;
  return entry && !entry->object;
}

Batch::value_type Mirror::RowOf(const Position& position) {
  return {kFollowedRow, std::string(reinterpret_cast<const char*>(&position), sizeof(position))};
}

std::vector<std::string> Mirror::MarkedRows(Database& database) {
  std::vector<std::string> rows;
  database.Scan(kMarkRows, [&](std::string_view mark, std::string_view) {
    rows.emplace_back(mark.substr(1));
    return true;
  });
  return rows;
}

// Gives the marked rows the ledger's values. An entry that only waits to be written to the bucket
// stays, in case this coordinator leads again. Returns false if the database is half filled.
bool Mirror::Rejoin(Database& database, const Apply& apply) {
  const std::optional<std::string> saved = database.Read(kFollowedRow);
  if (!saved && (HasRows(database, kEntryRows) || HasRows(database, kRecordRows))) return false;
  const std::vector<std::string> marked = MarkedRows(database);
  for (std::span rest = marked; !rest.empty();) {
    const std::span some = rest.first(std::min(rest.size(), kRowsPerLookUp));
    rest = rest.subspan(some.size());
    Batch rows = ledger_.LookUp({some.begin(), some.end()});
    const std::map<std::string, std::optional<std::string>> found(rows.begin(), rows.end());
    for (const std::string& row : some) {
      if (!found.contains(row) && !IsUnwrittenEntry(database, row))
        rows.emplace_back(row, std::nullopt);
    }
    apply(rows);
    database.Write(Unmarking(rows));
  }
  Position position;
  saved.value_or("").copy(reinterpret_cast<char*>(&position), sizeof(position));
  position_ = position;
  cursor_ = {position.sequence + 1};
  filled_from_.reset();
  return true;
}

Mirror::Progress Mirror::Follow(Database& database, const Apply& apply) {
  if (!position_ && !Rejoin(database, apply)) return Progress::kDiverged;
  const Ledger::Page page = ledger_.Read(position_->term, cursor_);
  head_ = page.head;
  if (position_->sequence == 0 && !filled_from_) filled_from_ = head_.sequence;
  // The ledger is another one or has been restored from a backup, or this cache is very old.
  if (page.end_of_term.value_or(0) < position_->sequence ||
      head_.pruned > std::max(position_->sequence, filled_from_.value_or(0))) {
    position_.reset();
    return Progress::kDiverged;
  }
  const Position reached{head_.term, head_.sequence};
  if (page.rows.empty() && reached.term == position_->term &&
      reached.sequence == position_->sequence)
    return Progress::kCaughtUp;
  apply(page.rows);
  Batch batch = Unmarking(page.rows);
  if (!page.more) batch.push_back(RowOf(reached));
  database.Write(batch);
  cursor_ = page.more.value_or(Ledger::Cursor{reached.sequence + 1});
  if (page.more) return Progress::kBehind;
  position_ = reached;
  return Progress::kCaughtUp;
}

void Mirror::Lead(const Lease& lease) {
  if (!position_ || position_->term != lease.term) throw MustWait("another coordinator leads");
  lease_ = lease;
}

void Mirror::StepDown(const std::string& cause) {
  if (leads()) cause_ = cause;
  lease_ = {};
  queued_.clear();
  held_back_.clear();
  position_.reset();
}

// Nobody knows whether a step that failed has taken effect. So the leader drops all that it has in
// memory, as if it had crashed, and goes by what the ledger says afterwards.
void Mirror::AsLeader(const std::function<bool()>& step) {
  if (!leads()) throw MustWait(cause_);
  try {
    if (step()) return;
    StepDown("another coordinator has taken the lead");
  } catch (const Damaged&) {
    throw;
  } catch (...) {
    StepDown(CurrentError().what());
  }
  throw MustWait(cause_);
}

void Mirror::Write(Database& database, Batch batch, const Batch& shared,
                   const std::string& held_back) {
  uint64_t bytes = 0;
  for (const auto& [row, value] : shared) bytes += row.size() + (value ? value->size() : 0);
  if (bytes > kMostWrittenBytes)
    throw Unsupported("a change to the database is past the limit of ", kMostWrittenBytes >> 20,
                      " MiB");
  if (queued_bytes_ > kMostQueuedBytes) Flush(database);
  queued_bytes_ += bytes;
  AsLeader([&] {
    for (const auto& [row, value] : shared) batch.emplace_back(kMarkRows + row, "");
    if (!held_back.empty()) batch.emplace_back(kMarkRows + held_back, "");
    database.Write(batch);
    for (const auto& [row, value] : shared) {
      queued_[row] = value;
      held_back_.erase(row);
    }
    if (!held_back.empty()) held_back_.insert(held_back);
    return true;
  });
}

void Mirror::Flush(Database& database) {
  AsLeader([&] {
    if (queued_.empty()) return true;
    Batch rows(queued_.begin(), queued_.end());
    queued_bytes_ = 0;
    queued_.clear();
    if (!ledger_.Commit(lease_.term, position_->sequence, rows)) return false;
    ++position_->sequence;
    std::erase_if(rows, [&](const auto& row) { return held_back_.contains(row.first); });
    Batch batch = Unmarking(rows);
    batch.push_back(RowOf(*position_));
    database.Write(batch);
    return true;
  });
}

void Mirror::Confirm() {
  AsLeader([&] {
    const Ledger::Head head = ledger_.Read(lease_.term, {position_->sequence + 1}).head;
    return head.term == lease_.term && head.sequence == position_->sequence;
  });
}

void Mirror::Renew(bool is_idle) {
  AsLeader([&] { return ledger_.Renew(lease_.term, is_idle); });
}

void Mirror::Prune() {
  AsLeader([&] {
    ledger_.Prune(lease_.term);
    return true;
  });
}

}  // namespace kiln::artifacts
