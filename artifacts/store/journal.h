#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "artifacts/store/database.h"

namespace kiln::artifacts {

inline constexpr const char* kJournalFolder = "records";

// A file of numbered changes to records, each with a checksum. It is the second copy of the
// records, and shares no file with the database. docs/formats.md has its layout.
class Journal {
 public:
  struct State {
    uint64_t sequence = 0;  // The number of the last intact change.
    uint64_t synced = 0;    // The number of the last intact change that was synced.
    bool missing = false;
    bool damaged = false;
    bool torn = false;  // The last change is cut short, as after a crash while it was written.
  };
  using Visit = std::function<void(uint64_t sequence, const Batch& changes)>;

  explicit Journal(const Disk& disk) : disk_(disk) {}

  // Checks the whole file, and passes the intact changes to `visit`, if that is not null.
  State Read(const Visit& visit = nullptr);
  // Makes the empty journal of a new store.
  void Create();
  void Append(uint64_t sequence, const Batch& changes, Durability durability);
  // Replaces the file with one that has these records, as they are after the change `sequence`.
  void Rewrite(uint64_t sequence, const Batch& records);
  // Returns whether the file has grown enough to be worth rewriting, and there is room for that.
  bool should_shrink() const;

 private:
  const Disk& disk_;
  uint64_t bytes_ = 0;
  uint64_t rewritten_bytes_ = 0;
};

}  // namespace kiln::artifacts
