#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace kiln::client {

// What a fleet file says about checking and timing a model.
struct TestSettings {
  using Range = std::pair<double, double>;  // The lowest value and the highest.
  using Ranges = std::map<std::string, Range>;

  std::filesystem::path data;  // A test_data_set folder, or one that holds some, or empty.
  Ranges ranges;               // The ranges of seeded inputs, by input name.
  std::map<std::string, int64_t> dimensions;  // The sizes of open dimensions, by name.
  // The names in `ranges` and `dimensions` that were given for this model alone, and so must exist
  // in it.
  std::set<std::string> own_names;
  std::optional<double> tolerance;
  bool expect_failure = false;
};

}  // namespace kiln::client
