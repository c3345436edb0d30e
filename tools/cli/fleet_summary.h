#pragma once

// What a report says of a fleet: which models compile, which match, and how much faster each is.
// The terminal's table and the page of `--html` both show it.

#include <optional>
#include <string>
#include <vector>

#include "client/report/report.h"

namespace kiln::cli {

// The cells of one model. One that does not apply is empty.
struct SummaryRow {
  std::string model;
  std::string target;
  std::string compiles;
  std::string matches;
  std::string error;
  std::string milliseconds;
  std::string peer_milliseconds;
  std::string speedup;
  std::string shapes;
  std::vector<std::string> remarks;  // Why a cell is empty or bad.
};

struct FleetTotals {
  int64_t compiled = 0;
  int64_t matching = 0;
  int64_t differing = 0;
  int64_t not_running = 0;
  int64_t threads = 0;  // 0 if nothing was timed.
  // The geometric mean over the `raced` models, which were timed beside ONNX Runtime and failed no
  // check.
  std::optional<double> speedup;
  int64_t raced = 0;
};

SummaryRow SummaryOf(const client::ModelResult& model);
FleetTotals TotalsOf(const client::Report& report);

// Formats a ratio as in "1.25x".
std::string RatioText(double ratio);
// Formats a time with at least three significant digits.
std::string MillisecondsText(double milliseconds);

// Prints the table on standard output. The report must have a peer.
void PrintFleetTable(const client::Report& report);

}  // namespace kiln::cli
