#pragma once

// Finds what has changed between two reports, for `kiln diff`.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/check/compare_speed.h"
#include "client/report/report.h"

namespace kiln::client {

struct CompareOptions {
  // For each figure, the relative growth beyond which it is a regression: 0.1 allows 10%. Infinity
  // turns that check off.
  std::map<std::string, double> thresholds = {
      {"time", 0.1}, {"launches", 0.1}, {"code", 0.25}, {"memory", 0.1}, {"error", 9}};
  std::set<std::string> expected;  // The models that may fail or vanish.
  // The threads for timing. 0 means as many as the new report was timed on, or else 1.
  int threads = 0;
};

// What has changed for one model and target.
struct Comparison {
  // The verdicts are ordered from the worst to the best.
  enum class Verdict : uint8_t { kRegressed, kStillFailing, kUnjudged, kChanged, kSame };

  std::string name;
  std::string target;
  Verdict verdict = Verdict::kSame;
  std::vector<std::string> regressions;
  std::vector<std::string> notes;
  std::vector<std::string> groups;       // A line for each fusion group that changed.
  std::optional<SpeedComparison> speed;  // Set if the two bundles were timed.
};

// Returns a comparison for each model and target of either report, the worst first. Bundles that
// differ are timed against each other on this machine.
std::vector<Comparison> Compare(const Report& old, const Report& fresh,
                                const CompareOptions& options);

}  // namespace kiln::client
