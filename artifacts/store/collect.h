#pragma once

// Garbage collection, in slices.

#include <map>
#include <string>
#include <unordered_set>
#include <vector>

#include "artifacts/store/store.h"
#include "artifacts/store/task.h"

namespace kiln::artifacts {

// Numbers of bytes, by team. The empty name stands for the whole store.
using BytesByTeam = std::map<std::string, uint64_t>;

// What a collection should free.
struct Excess {
  BytesByTeam bytes;
  // The disk space to free. Nothing is removed for this unless all of it can be.
  uint64_t disk_bytes = 0;
  // If there are disk bytes to free, this many more are freed too, as far as they can be.
  uint64_t spare_disk_bytes = 0;
  // Whether entries in the database may go for disk space, although only a compaction frees theirs.
  bool disk_bytes_from_database = false;
};

// One collection. The store may be used in any way between its slices: whatever is used or added
// after the collection was made stays, with all that it refers to.
class Collection {
 public:
  explicit Collection(Store& store);

  // Finds the entries that must stay, which are `roots` and everything that they refer to. Its cost
  // depends on those alone, and not on the size of the store.
  Task Mark(std::vector<Digest> roots);
  // The size of the marked entries.
  const BytesByTeam& pinned() const { return pinned_; }

  // Removes the least recently used of the other entries, until the excess is gone or nothing is
  // left. Using an entry counts as using what it refers to.
  Task Sweep(Excess excess);
  const Usage& removed() const { return removed_; }

 private:
  Store& store_;
  std::unordered_set<Digest, DigestHash> marked_;
  std::unordered_set<Digest, DigestHash> used_meanwhile_;
  std::shared_ptr<const Store::Observer> observer_;
  BytesByTeam pinned_;
  Usage removed_;
};

// Removes the blobs and the copies that no entry has, which a crash or a repair can leave behind.
Task RemoveOrphans(Store& store);

}  // namespace kiln::artifacts
