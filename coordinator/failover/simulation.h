#pragma once

// Real coordinators with real stores, among simulated clients, workers and engines. A seed decides
// when coordinators are killed, lose their disks, are paused in the middle of any call to an
// engine, or are cut off, which calls fail, lose their answers or take effect late, and which
// requests come again long afterwards.

#include <cstdint>

namespace kiln::coordinator::failover {

// A safeguard to leave out, which shows that the simulation notices what that prevents.
enum class Flaw : uint8_t { kNone, kLedgerDoesNotFence, kRequestsHaveNoTerm };

// What the schedules so far have had in them.
struct Tally {
  uint64_t terms = 0;
  uint64_t kills = 0;
  uint64_t lost_disks = 0;
  uint64_t pauses = 0;
  uint64_t partitions = 0;
  uint64_t late_calls = 0;
  uint64_t builds = 0;
  uint64_t tag_operations = 0;
  uint64_t deletions = 0;
};

// Runs one schedule. Throws std::logic_error, which says what went wrong, if anything that was
// acknowledged is lost, a tag's history is not linearisable, the ledger ever names something that
// is not there, the bucket keeps what nothing uses, or the farm does not recover.
void Simulate(uint64_t seed, Tally& tally, Flaw flaw = Flaw::kNone);

}  // namespace kiln::coordinator::failover
