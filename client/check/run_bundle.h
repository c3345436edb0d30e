#pragma once

// Runs and times a bundle in this process.

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "client/check/check.h"
#include "client/check/profile.h"
#include "runtime/bundle.h"

namespace kiln::client {

using InputFiles = std::map<std::string, std::filesystem::path>;  // .npy files, by input name.
Arrays ReadInputs(const InputFiles& files);

struct RunOptions {
  std::filesystem::path bundle;
  runtime::OpenOptions opening;
  InputFiles inputs;
  int threads = 0;                // 0 means one for each CPU.
  uint64_t seed = 0;              // For the random operators of the model.
  std::filesystem::path adapter;  // For a bundle with slots, or empty.
};

// Runs the bundle once, and calls `take` with each output in order. A view is valid only during
// that call.
void RunBundle(const RunOptions& options,
               const std::function<void(const runtime::TensorView&)>& take);

struct BenchOptions {
  compiler::InputShapes sizes;  // For the inputs that have no file, which get random data.
  uint64_t seed = 0;
  int runs = 0;  // 0 means as many as fit in about a second.
  bool profile = false;
  int simulated_cores = 0;  // If it is not 0, there is a profile, with a simulation.
};

struct Timings {
  int threads = 0;
  std::vector<double> milliseconds;  // The time of each run, in ascending order.
  double median = 0;
  std::vector<KernelProfile> profile;  // Empty unless it was asked for.
};

// Times the bundle after a few warm-up runs.
Timings BenchBundle(const RunOptions& options, const BenchOptions& bench);

}  // namespace kiln::client
