#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "protocol/wire.h"
#include "tools/client/test_settings.h"
#include "tools/client/trace.h"

namespace kiln {

struct KernelFacts {
  std::string name;  // It stands for the group's graph.
  std::string key;
  std::string origin;  // The nodes of its first launch.
  int64_t launches = 0;
  std::string schedule;
  std::string code;  // The start of its digest.
};

// Of running a bundle for a check, or for a timing.
struct RunResult {
  enum class Status : uint8_t { kNotAsked, kNotRun, kFailed, kPassed };

  Status status = Status::kNotAsked;
  std::string message;  // Why it did not pass.
  std::string host;     // Where it ran.
};

struct CheckResult : RunResult {
  // Of the output that came nearest to its tolerance, or went furthest past it.
  std::optional<double> error;
  double tolerance = 0;
  std::string against;  // "test data" or "reference".
};

struct BenchResult : RunResult {
  double milliseconds = 0;
  int64_t threads = 0;
};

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

  std::string source_digest;
  std::string compiler;
  std::string options;
  std::string tuning = kNoTuning;  // The digest of the set of the records that it used.
  std::string tuning_available;    // That of the set that its build had.
  int64_t code_bytes = 0;
  int64_t weight_bytes = 0;
  int64_t planned_memory_bytes = 0;
  double compile_seconds = 0;  // That workers spent on the jobs that it waited for.
  std::vector<KernelFacts> kernels;

  TestSettings test;
  CheckResult check;
  BenchResult bench;
};

// A cache hit that an audit compiled again, with another result.
struct DifferingKernel {
  std::string key;
  std::string model;
  std::string supplier;
};

struct Report {
  std::vector<ModelResult> models;  // In the order of the requests.
  int64_t distinct_kernels = 0;
  int64_t compiled_kernels = 0;
  int64_t audited_kernels = 0;
  std::vector<DifferingKernel> differing_kernels;
  std::string tuning = kNoTuning;  // The digest of the set of the records that any model used.
  double seconds = 0;
  uint64_t seed = 0;    // Of the inputs that were made up.
  std::string warning;  // About the remote cache.
  // Shapes and dimensions that were given for several models, and that none of them has.
  std::vector<std::string> unused_names;
  std::string build;  // Its id, if the farm keeps it.
  Trace trace;
};

// Each unsupported operator with the number of models that it blocks, the most first.
std::vector<std::pair<std::string, int64_t>> BlockingOperators(const Report& report);

}  // namespace kiln
