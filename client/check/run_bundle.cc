#include "client/check/run_bundle.h"

#include <algorithm>
#include <chrono>

#include "base/system.h"
#include "client/check/trials.h"

namespace kiln::client {
namespace {

using runtime::Bundle;
using runtime::TensorView;

using Clock = std::chrono::steady_clock;

constexpr int kWarmUpRuns = 2;
constexpr size_t kMinRuns = 10;
constexpr size_t kMaxRuns = 10'000;
constexpr std::chrono::seconds kBenchTime(1);

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

std::shared_ptr<const runtime::Adapter> AdapterOf(const RunOptions& options, const Bundle& bundle) {
  if (options.adapter.empty()) return nullptr;
  return std::make_shared<const runtime::Adapter>(bundle, options.adapter);
}

// Returns the milliseconds of each run, in ascending order.
std::vector<double> TimeRuns(const Bundle& bundle, const RunOptions& options,
                             const std::vector<TensorView>& inputs, size_t runs) {
  runtime::Session session(bundle, {.threads = options.threads});
  session.SetAdapter(AdapterOf(options, bundle));
  for (int i = 0; i < kWarmUpRuns; ++i) session.Run(inputs);
  std::vector<double> times;
  const Clock::time_point end = Clock::now() + kBenchTime;
  while (runs > 0 ? times.size() < runs
                  : times.size() < kMinRuns || (times.size() < kMaxRuns && Clock::now() < end)) {
    const Clock::time_point start = Clock::now();
    session.Run(inputs);
    times.push_back(MillisecondsSince(start));
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace

Arrays ReadInputs(const InputFiles& files) {
  Arrays arrays;
  for (const auto& [name, path] : files) arrays[name] = ReadNpy(path);
  return arrays;
}

void RunBundle(const RunOptions& options, const std::function<void(const TensorView&)>& take) {
  const Bundle bundle(options.bundle, options.opening);
  runtime::Session session(bundle, {.threads = options.threads});
  session.SetSeed(options.seed);
  session.SetAdapter(AdapterOf(options, bundle));
  const Arrays inputs = ReadInputs(options.inputs);
  for (const TensorView& output : session.Run(ViewsOf(inputs))) take(output);
}

Timings BenchBundle(const RunOptions& options, const BenchOptions& bench) {
  const Bundle bundle(options.bundle, options.opening);
  Timings timings{options.threads > 0 ? options.threads : UsableCpus()};
  Arrays arrays = ReadInputs(options.inputs);
  FillInputs(bundle.description().getProgram(), bench.sizes, 1, bench.seed, arrays);
  const std::vector<TensorView> inputs = ViewsOf(arrays);
  timings.milliseconds = TimeRuns(bundle, options, inputs, bench.runs);
  timings.median = MedianOf(timings.milliseconds);
  if (bench.profile || bench.simulated_cores > 0)
    timings.profile = Profile(bundle, inputs, timings.threads, bench.simulated_cores);
  return timings;
}

}  // namespace kiln::client
