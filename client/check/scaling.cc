#include "client/check/scaling.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <queue>

#include "runtime/thread_pool.h"

namespace kiln::client {
namespace {

using runtime::ThreadPool;

constexpr int kTimedRuns = 7;
// Where tasks are more numerous than this, neighbours are timed together, because reading the clock
// would take longer than they do.
constexpr int64_t kMostSlicesPerThread = 16;

struct TimedLaunch {
  uint32_t kernel = 0;
  int threads = 1;
  std::vector<double> microseconds;  // For each slice of its tasks, the least of all runs.
};

void TimeSlices(int64_t tasks, const std::function<void(int64_t, int64_t)>& run,
                TimedLaunch& launch) {
  const int64_t slices =
      std::min(tasks, launch.threads > 1 ? kMostSlicesPerThread * launch.threads : 1);
  launch.microseconds.resize(slices, std::numeric_limits<double>::infinity());
  auto last = std::chrono::steady_clock::now();
  for (int64_t slice = 0; slice < slices; ++slice) {
    run(tasks * slice / slices, tasks * (slice + 1) / slices);
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double, std::micro> taken = now - std::exchange(last, now);
    launch.microseconds[slice] = std::min(launch.microseconds[slice], taken.count());
  }
}

}  // namespace

double SimulateLaunch(std::span<const double> microseconds, int threads) {
  const auto time_of = [&](int64_t first, int64_t count) {
    const std::span<const double> some = microseconds.subspan(first, count);
    return std::accumulate(some.begin(), some.end(), 0.0);
  };
  const int64_t tasks = std::ssize(microseconds);
  const auto width = static_cast<int>(std::min<int64_t>(threads, tasks));
  if (width <= 1) return time_of(0, tasks);

  std::vector<std::pair<int64_t, int64_t>> unclaimed;
  using Event = std::pair<double, int>;  // When a thread is next free.
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events;
  for (int thread = 0; thread < width; ++thread) {
    unclaimed.emplace_back(ThreadPool::StartOfRun(tasks, thread, width),
                           ThreadPool::StartOfRun(tasks, thread + 1, width));
    events.emplace(0, thread);
  }
  double finish = 0;
  while (!events.empty()) {
    const auto [now, thread] = events.top();
    events.pop();
    finish = now;
    for (int step = 0; step < width; ++step) {
      auto& [begin, end] = unclaimed[(thread + step) % width];
      if (begin == end) continue;
      const int64_t count = ThreadPool::ClaimOf(end - begin);
      const int64_t first = step == 0 ? std::exchange(begin, begin + count) : end -= count;
      events.emplace(now + time_of(first, count) + (step == 0 ? 0 : kTheftMicroseconds), thread);
      break;
    }
  }
  return finish + kBarrierMicroseconds;
}

std::vector<ScaledTime> SimulateScaling(const runtime::Bundle& bundle,
                                        const std::vector<runtime::TensorView>& inputs, int cores) {
  Require(bundle.description().getTarget().getDevice() == schema::Target::Device::CPU,
          "only a bundle for a CPU can be simulated on more cores");
  std::vector<TimedLaunch> launches;
  size_t next = 0;
  runtime::Session::Options options;
  options.task_runner = [&](int64_t tasks, int64_t width, const auto& run) {
    if (next == launches.size()) launches.emplace_back();
    launches[next].threads = static_cast<int>(std::min<int64_t>(width, cores));
    TimeSlices(tasks, run, launches[next]);
  };
  options.observer = [&](schema::Launch::Reader launch, const auto&, const auto&) {
    launches[next++].kernel = launch.getKernel();
  };
  runtime::Session session(bundle, options);
  for (int run = 0; run < kTimedRuns; ++run) {
    next = 0;
    session.SetSeed(0);  // Every run then makes the same launches.
    session.Run(inputs);
  }
  std::vector<ScaledTime> times(bundle.description().getKernels().size());
  for (const TimedLaunch& launch : launches) {
    times[launch.kernel].on_one += SimulateLaunch(launch.microseconds, 1) / 1e3;
    times[launch.kernel].on_many += SimulateLaunch(launch.microseconds, launch.threads) / 1e3;
  }
  return times;
}

}  // namespace kiln::client
