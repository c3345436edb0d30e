#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "artifacts/store/database.h"

namespace kiln::artifacts {

// The right to change a ledger, which one coordinator has at a time.
struct Lease {
  uint64_t epoch = 0;  // It grows by one with each lease.
  // A random id. Unlike the epoch, it does not come again after the ledger has been restored from a
  // backup.
  uint64_t term = 0;
};

// The database that a farm's coordinators share. It has the records and the index of entries, as
// rows that are named as in a store's own database, and it decides who leads. Each call is atomic.
// A call that throws may still take effect, even later. It belongs to one thread.
//
// The rows' safety rests on the term alone. The time for which a lease lasts only decides how soon
// another coordinator may take over.
class Ledger {
 public:
  // A place in the order of the rows' last changes.
  struct Cursor {
    uint64_t sequence = 0;
    std::string row;
  };
  struct Head {
    uint64_t term = 0;
    uint64_t sequence = 0;  // The number of the last commit.
    uint64_t pruned = 0;    // Removals up to this commit may have been forgotten.
    std::string leader;     // Empty unless a lease is running.
    bool leader_is_idle = false;
  };
  struct Page {
    Head head;
    // The number of the last commit of the term that was asked about, if there has been such a
    // term.
    std::optional<uint64_t> end_of_term;
    Batch rows;
    std::optional<Cursor> more;  // Unset if these rows bring the reader up to `head`.
  };

  virtual ~Ledger() = default;

  // Returns the first of the rows that have changed past `after`.
  virtual Page Read(uint64_t term, const Cursor& after) = 0;
  // Returns those of the rows that exist.
  virtual Batch LookUp(const std::vector<std::string>& rows) = 0;

  // Begins a term if no lease is running or, with `from_idle`, if its holder is idle.
  virtual std::optional<Lease> Acquire(uint64_t term, const std::string& leader,
                                       bool from_idle) = 0;
  // Extends the lease. Returns false if another term has begun.
  virtual bool Renew(uint64_t term, bool is_idle) = 0;
  // Lets the lease run out now.
  virtual void Resign(uint64_t term) = 0;

  // Writes the rows durably, as the commit after `sequence`. Returns false, and writes nothing, if
  // another term has begun or the last commit is another. No row may be given twice.
  virtual bool Commit(uint64_t term, uint64_t sequence, const Batch& rows) = 0;
  // Forgets some of the removals that are so old that every running coordinator has read them.
  virtual void Prune(uint64_t term) = 0;
};

}  // namespace kiln::artifacts
