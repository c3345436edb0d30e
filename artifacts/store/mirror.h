#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "artifacts/store/ledger.h"

namespace kiln::artifacts {

// Keeps a store's database as a cache of a ledger. A standby follows the ledger. The leader writes
// to its database first, and commits the changes in batches and in order.
//
// Each row that the leader writes is marked until the ledger has it. So a coordinator that has
// crashed or lost the lead knows which rows to read again.
class Mirror {
 public:
  enum class Progress : uint8_t {
    kCaughtUp,
    kBehind,
    kDiverged,  // The database is of no use, and must be replaced by an empty one.
  };
  // Writes rows of the ledger to the database.
  using Apply = std::function<void(const Batch& rows)>;

  explicit Mirror(Ledger& ledger) : ledger_(ledger) {}

  // Takes one page of changes.
  Progress Follow(Database& database, const Apply& apply);
  const Ledger::Head& head() const { return head_; }
  // Returns the marked rows. After Follow, those are the entries that the bucket does not have yet.
  static std::vector<std::string> MarkedRows(Database& database);
  // Returns whether the row holds an entry that has no object.
  static bool IsUnwrittenEntry(Database& database, const std::string& row);

  // The database must have caught up since the lease was acquired.
  void Lead(const Lease& lease);
  // Stops leading, and drops the changes that have not been committed.
  void StepDown(const std::string& cause);
  bool leads() const { return lease_.term != 0; }
  const Lease& lease() const { return lease_; }
  // Why it last stepped down.
  const std::string& cause() const { return cause_; }

  // The rest is for the leader. Each steps down if it fails, and throws an error that says to wait.
  //
  // Writes `batch`, and queues `shared`, which are some of its rows, for the next Flush. The row
  // `held_back`, if it is not empty, stays in the ledger as it is until it is written again.
  void Write(Database& database, Batch batch, const Batch& shared,
             const std::string& held_back = "");
  void Flush(Database& database);
  // Makes sure that no other term has begun, so that what the database says is up to date.
  void Confirm();
  void Renew(bool is_idle);
  void Prune();

 private:
  struct Position {
    uint64_t term = 0;
    uint64_t sequence = 0;
  };

  static Batch::value_type RowOf(const Position& position);
  bool Rejoin(Database& database, const Apply& apply);
  void AsLeader(const std::function<bool()>& step);

  Ledger& ledger_;
  Ledger::Head head_;
  std::optional<Position> position_;  // Unset until the marked rows have been dealt with.
  Ledger::Cursor cursor_;
  // The ledger's last commit when an empty database began to follow it.
  std::optional<uint64_t> filled_from_;

  Lease lease_;
  std::string cause_ = "this coordinator does not lead";
  std::map<std::string, std::optional<std::string>> queued_;
  uint64_t queued_bytes_ = 0;
  std::set<std::string> held_back_;
};

}  // namespace kiln::artifacts
