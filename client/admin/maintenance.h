#pragma once

// Maintains a store through its coordinator. All of this needs the admin role.

#include <cstdint>
#include <functional>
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
};
StoreStatistics StatisticsOfStore(Farm& farm);

// Checks every entry, and returns how many there were. It calls `repaired` with a description of
// each fault, after the coordinator has repaired it.
uint64_t VerifyStore(Farm& farm, const std::function<void(const std::string&)>& repaired);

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
