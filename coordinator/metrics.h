#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace kiln::coordinator {

// The figures behind /metrics and /health. Anyone may read them, so they name no team and no model.
struct Metrics {
  // These are totals since the coordinator started. `jobs_started` is indexed by JobKind.
  std::array<uint64_t, 6> jobs_started{};
  uint64_t tries_failed = 0;
  uint64_t requests_refused = 0;
  uint64_t bytes_received = 0;

  // These describe the present state.
  uint64_t jobs_waiting = 0;
  uint64_t jobs_running = 0;
  uint64_t workers = 0;
  uint64_t builds_running = 0;
  uint64_t models_left = 0;
  uint64_t store_entries = 0;
  uint64_t store_bytes = 0;
  std::string trouble;  // Why the coordinator is unhealthy, or empty if all is well.
};

}  // namespace kiln::coordinator
