#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace kiln {

// What a fleet file says about checking and timing a model.
struct TestSettings {
  using Range = std::pair<double, double>;  // The lowest value and the highest.
  using Ranges = std::map<std::string, Range>;

  std::filesystem::path data;  // A test_data_set folder, or one that holds some, or empty.
  Ranges ranges;               // Of seeded inputs.
  std::map<std::string, int64_t> dimensions;  // The sizes of the open ones.
  std::set<std::string> own_names;            // Those of both that were given for this model alone.
  std::optional<double> tolerance;
  bool expect_failure = false;
};

}  // namespace kiln
