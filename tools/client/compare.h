#pragma once

// What has changed between two reports.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "tools/client/report.h"

namespace kiln {

struct CompareOptions {
  // The growth, as a share, past which a figure is a regression. Infinite for one that never is.
  std::map<std::string, double> thresholds = {
      {"time", 0.1}, {"launches", 0.1}, {"code", 0.25}, {"memory", 0.1}, {"error", 9}};
  std::set<std::string> expected;  // The models that may fail or vanish.
  int threads = 0;                 // 0 means as the new report was timed, or else 1.
};

struct Comparison {
  // From the worst to the least of note.
  enum class Verdict : uint8_t { kRegressed, kStillFailing, kUnjudged, kChanged, kSame };

  std::string name;
  std::string target;
  Verdict verdict = Verdict::kSame;
  std::vector<std::string> regressions;
  std::vector<std::string> notes;
  std::vector<std::string> groups;  // Those that changed.
};

// One for each model and target of either report, the worst first. Bundles that differ are timed
// against each other here.
std::vector<Comparison> Compare(const Report& old, const Report& fresh,
                                const CompareOptions& options);

}  // namespace kiln
