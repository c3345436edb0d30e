#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "protocol/error.h"
#include "tools/client/trace.h"

namespace kiln {

struct ModelResult {
  std::string name;
  std::string target;
  std::string source;
  std::optional<Error> error;
  std::filesystem::path reproducer;
  std::filesystem::path bundle;
  std::string bundle_digest;
  int64_t groups = 0;
  std::vector<std::string> unsupported_ops;
};

struct Report {
  std::vector<ModelResult> models;  // In the order of the requests.
  int64_t distinct_kernels = 0;
  int64_t compiled_kernels = 0;
  double seconds = 0;
  // Shapes and dimensions that were given for several models, and that none of them has.
  std::vector<std::string> unused_names;
  std::string build;  // Its id, if the farm keeps it.
  Trace trace;
};

// Each unsupported operator with the number of models that it blocks, the most first.
std::vector<std::pair<std::string, int64_t>> BlockingOperators(const Report& report);

// docs/command-line.md lists the fields.
std::string ReportJson(const Report& report);

}  // namespace kiln
