#pragma once

#include <optional>
#include <string>

#include "artifacts/store/journal.h"

namespace kiln::artifacts {

// A record's row in the database is this followed by its name.
inline constexpr const char* kRecordRows = "r";
// The row that has the number of the last change to the records.
inline constexpr const char* kPositionRow = "sequence";

// Returns whether the farm can make this record again, or do without it.
bool IsDispensable(std::string_view name);

// Keeps the named records twice, in the database and in a journal. Every change has a number that
// both get, so either shows when the other has lost its tail, and either can restore the other.
// The database answers all reads. The records that the farm can make again or do without, such as
// the results of models, are only in the database.
class Records {
 public:
  explicit Records(const Disk& disk) : journal_(disk) {}

  // Makes the empty journal of a new store.
  void Create() { journal_.Create(); }

  struct Comparison {
    bool journal_damaged;
    bool database_behind;       // Restore must follow.
    bool database_lost_synced;  // It lacks more than a power cut explains.
  };
  // Checks the journal, and compares it with the database.
  Comparison Compare(Database& database);
  // Returns whether the journal has a later value of this record than the database has.
  bool IsOutdated(Database& database, const std::string& name);
  // Writes the journal's records to a database that is damaged or lacks changes. If the journal is
  // damaged too, it returns a description of what may be lost.
  std::optional<std::string> Restore(Database& database);

  void Write(Database& database, const Batch& records, Durability durability);
  // Rewrites the journal if it is damaged, out of step or long.
  void Maintain(Database& database);

 private:
  struct Position {
    uint64_t sequence = 0;
    uint64_t synced = 0;  // The last change that is known to be on disk in the journal too.
  };

  static Batch::value_type RowOf(const Position& position);
  static Position PositionOf(Database& database);
  void RewriteJournal(Database& database);

  Journal journal_;
  Position position_;
  bool journal_is_stale_ = false;
};

}  // namespace kiln::artifacts
