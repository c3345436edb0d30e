#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace kiln {

// What monitoring shows. Anyone may read it, so it names no team and no model.
struct Vitals {
  // Since the coordinator started. By JobKind:
  std::array<uint64_t, 6> jobs_started{};
  uint64_t tries_failed = 0;
  uint64_t requests_refused = 0;
  uint64_t bytes_received = 0;

  uint64_t jobs_waiting = 0;
  uint64_t jobs_running = 0;
  uint64_t workers = 0;
  uint64_t builds_running = 0;
  uint64_t models_left = 0;
  uint64_t store_entries = 0;
  uint64_t store_bytes = 0;
  std::string trouble;  // Empty when all is well.
};

}  // namespace kiln
