#pragma once

// Maintains a store through its coordinator. All of this needs the admin role.

#include <cstdint>
#include <string>
#include <vector>

#include "client/rpc/farm.h"

namespace kiln::client {

struct StoreUsage {
  std::string team;  // Empty for the whole store.
  uint64_t entries = 0;
  uint64_t bytes = 0;
  uint64_t limit = 0;  // In bytes. 0 means no limit.
};

struct StoreStatistics {
  StoreUsage total;
  std::vector<StoreUsage> teams;
  uint64_t disk_bytes = 0;
  uint64_t free_bytes = 0;
  WallTime backed_up{};  // When the last whole backup was made, or zero.
};
StoreStatistics StatisticsOfStore(Farm& farm);

struct Verified {
  uint64_t entries = 0;
  std::vector<std::string> faults;  // All that has been found since the last verification.
  std::vector<std::string> losses;  // What tags and builds lack, whenever that was found.
};
// Checks the whole store, and repairs what it can.
Verified VerifyStore(Farm& farm);

// One change to a tag, a key or a limit.
struct LoggedChange {
  WallTime time;
  std::string event;
  std::string subject;
  std::string team;
  std::string by;
  std::string user;
  std::string detail;
};
// Returns the changes that the store's log still has, oldest first.
std::vector<LoggedChange> ChangesOfStore(Farm& farm);

// Sets a team's quota or, if `team` is empty, the limit of the whole store. 0 bytes means no limit.
void SetStoreLimit(const std::string& team, uint64_t bytes, Farm& farm);

struct Removed {
  uint64_t entries = 0;
  uint64_t bytes = 0;
};
// Removes the least recently used entries until the store is within its own limits and no larger
// than `limit` bytes. It returns once the disk space has been freed.
Removed CollectGarbage(uint64_t limit, Farm& farm);
// Removes what the workers with one access key supplied, and all that was made from it.
Removed PurgeSupplier(const std::string& key, Farm& farm);

}  // namespace kiln::client
