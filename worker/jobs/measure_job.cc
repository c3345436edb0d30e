#include "worker/jobs/measure_job.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "compiler/codegen/generate.h"
#include "compiler/tuning/tournament.h"
#include "runtime/cuda/cuda_device.h"
#include "worker/jobs/kernel_benchmark.h"
#include "worker/process/child_job.h"

namespace kiln::worker {
namespace {

using Clock = std::chrono::steady_clock;

// In seconds.
constexpr unsigned kLongestStep = 60;
constexpr unsigned kMinTimeout = 2;
// A candidate's timeout allows for this many times the time of the rules' schedule.
constexpr double kMaxSlowdown = 20;
// A schedule that is timed on one thread must still have this many tasks, or as many as the rules'
// schedule if that is fewer, for the sake of users with more threads.
constexpr int64_t kTasksToKeep = 16;

void CheckCandidate(KernelBenchmark& benchmark, schema::MeasureJob::Reader job, size_t kernel) {
  const bool shares = benchmark.on_gpu() || job.getWorkload().getThreads() > 1 ||
                      kernel == job.getChampion() ||
                      benchmark.TasksOf(kernel) >= std::min(benchmark.TasksOf(0), kTasksToKeep);
  if (!shares) throw Unsupported("it leaves too few tasks for threads");
  benchmark.Check(kernel);
}

void WriteFailure(const Error& error, schema::Measurement::Entrant::Builder out) {
  out.setFailure(error.what());
  out.setFaulty(error.kind() != ErrorKind::kUnsupported);
}

// Measures the kernels that are not in `skipped`, and returns a serialised Measurement. If `times`
// is false, they are only checked. An alarm ends the process if a step takes too long.
std::string MeasureExcept(std::string_view input, const std::set<size_t>& skipped, bool times) {
  const Parsed<schema::MeasureJob> job(input);
  Require(job->getChampion() < job->getKernels().size(), "there is no such champion");
  Draft<schema::Measurement> result;
  auto entrants = result->initEntrants(job->getKernels().size());
  alarm(kLongestStep);
  KernelBenchmark benchmark(*job);
  const Clock::time_point start = Clock::now();
  benchmark.Check(0);
  const unsigned timeout =
      kMinTimeout + static_cast<unsigned>(
                        kMaxSlowdown * std::chrono::duration<double>(Clock::now() - start).count());
  std::vector<size_t> passed = {0};
  size_t champion = 0;
  for (size_t kernel = 1; kernel < entrants.size(); ++kernel) try {
      if (skipped.contains(kernel)) continue;
      alarm(timeout);
      CheckCandidate(benchmark, *job, kernel);
      if (kernel == job->getChampion()) champion = passed.size();
      passed.push_back(kernel);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kTransient) throw;
      WriteFailure(error, entrants[kernel]);
    }
  if (!times) return result.Bytes();

  alarm(kLongestStep);
  benchmark.Time([&](const KernelBenchmark::Timer& time) {
    const compiler::Standings standings =
        compiler::RunTournament(passed.size(), champion, [&](size_t entrant) {
          alarm(timeout);
          return time(passed[entrant]);
        });
    for (size_t i = 0; i < passed.size(); ++i) entrants[passed[i]].setRatio(standings.ratios[i]);
    result->setChampion(passed[standings.champion]);
    result->setSeconds(standings.seconds);
  });
  result->setMachine(benchmark.on_gpu() ? runtime::NameOfGpu(0) : compiler::NameOfHostCpu());
  return result.Bytes();
}

std::string InChild(std::string_view input, const std::set<size_t>& skipped, bool times) {
  std::vector<std::string> words = {times ? "time" : "check"};
  for (const size_t kernel : skipped) words.push_back(Cat(kernel));
  return RunInChild(kMeasureSubcommand, input, words);
}

// Runs after a child has failed. It checks each kernel in a child of its own to find those that
// crash or hang, and then measures the others.
std::string MeasureWithoutCrashers(std::string_view input) {
  const size_t count = Parsed<schema::MeasureJob>(input)->getKernels().size();
  std::set<size_t> all;
  for (size_t kernel = 1; kernel < count; ++kernel) all.insert(kernel);
  InChild(input, all, false);
  std::map<size_t, Error> crashers;
  std::set<size_t> skipped;
  for (const size_t kernel : all) try {
      std::set<size_t> others = all;
      others.erase(kernel);
      InChild(input, others, false);
    } catch (const Error& error) {
      crashers.emplace(kernel, InvalidInput(error.what()));
      skipped.insert(kernel);
    }
  Draft<schema::Measurement> result(*Parsed<schema::Measurement>(InChild(input, skipped, true)));
  for (const auto& [kernel, error] : crashers) WriteFailure(error, result->getEntrants()[kernel]);
  return result.Bytes();
}

}  // namespace

protocol::Outcome RunMeasureJob(std::string_view input) try {
  try {
    return InChild(input, {}, true);
  } catch (const Error&) {
    return MeasureWithoutCrashers(input);
  }
} catch (...) {
  return CurrentError();
}

int RunMeasureProcess(std::span<char*> arguments) {
  return ServeParent(arguments, [](std::string_view input, std::span<char*> words) {
    Require(!words.empty(), "that subcommand is for Kiln's own use");
    std::set<size_t> skipped;
    for (const char* word : words.subspan(1)) skipped.insert(std::stoul(word));
    return MeasureExcept(input, skipped, words[0] == std::string_view("time"));
  });
}

}  // namespace kiln::worker
