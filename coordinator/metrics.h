#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kiln::coordinator {

// The figures behind /metrics and /health. Anyone may read them, so they name no team and no model.
struct Metrics {
  // A host on which tries have failed.
  struct Host {
    std::string name;
    std::string quarantine;  // Why workers there are quarantined, or empty.
    uint64_t tries_failed = 0;
  };

  // These are totals since the coordinator started, or last took the lead. `jobs_started` is
  // indexed by JobKind.
  std::array<uint64_t, 6> jobs_started{};
  uint64_t tries_failed = 0;
  uint64_t requests_refused = 0;
  uint64_t bytes_received = 0;
  uint64_t bytes_sent = 0;

  // These describe the present state.
  uint64_t jobs_waiting = 0;
  uint64_t jobs_running = 0;
  uint64_t workers = 0;
  uint64_t builds_running = 0;
  uint64_t models_left = 0;
  uint64_t store_entries = 0;
  uint64_t store_bytes = 0;
  uint64_t store_free_bytes = 0;
  uint64_t store_faults = 0;
  uint64_t store_losses = 0;
  uint64_t backed_up = 0;  // The time of the last whole backup, in seconds since 1970, or 0.
  std::vector<Host> hosts;
  bool is_ready = true;  // Whether it has all that it needs to take requests, or has once had it.
  bool leads = true;
  uint64_t epoch = 0;                  // That of its lease, or 0 if it has none.
  std::optional<bool> database_is_up;  // These two are unset if there is no such engine.
  std::optional<bool> bucket_is_up;
  uint64_t entries_unwritten = 0;  // Those that are not in the bucket yet.
  std::string trouble;             // Why the coordinator is unhealthy, or empty if all is well.
};

}  // namespace kiln::coordinator
