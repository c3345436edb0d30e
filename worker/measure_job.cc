#include "worker/measure_job.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "compiler/codegen/generate.h"
#include "compiler/tuning/contest.h"
#include "runtime/cuda/cuda_device.h"
#include "worker/child_job.h"
#include "worker/test_stand.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

// In seconds.
constexpr unsigned kLongestStep = 60;
constexpr unsigned kLeastPatience = 2;
// A candidate may take so many times as long as the rules did.
constexpr double kPatience = 20;
// Timed on one thread, a schedule must keep so many of the rules' tasks for those who use more.
constexpr int64_t kTasksToKeep = 16;

void CheckCandidate(TestStand& stand, schema::MeasureJob::Reader job, size_t kernel) {
  const bool shares = stand.on_gpu() || job.getWorkload().getThreads() > 1 ||
                      kernel == job.getChampion() ||
                      stand.TasksOf(kernel) >= std::min(stand.TasksOf(0), kTasksToKeep);
  if (!shares) throw Unsupported("it leaves too few tasks for threads");
  stand.Check(kernel);
}

void WriteFailure(const Error& error, schema::Measurement::Entrant::Builder out) {
  out.setFailure(error.what());
  out.setFaulty(error.kind() != ErrorKind::kUnsupported);
}

// The kernels that `skipped` names are left out. Without `times`, the others are only checked. An
// alarm ends the process if a step takes too long.
std::string MeasureBut(std::string_view input, const std::set<size_t>& skipped, bool times) {
  const Parsed<schema::MeasureJob> job(input);
  Require(job->getChampion() < job->getKernels().size(), "there is no such champion");
  Draft<schema::Measurement> result;
  auto entrants = result->initEntrants(job->getKernels().size());
  alarm(kLongestStep);
  TestStand stand(*job);
  const Clock::time_point start = Clock::now();
  stand.Check(0);
  const unsigned patience =
      kLeastPatience + static_cast<unsigned>(
                           kPatience * std::chrono::duration<double>(Clock::now() - start).count());
  std::vector<size_t> passed = {0};
  size_t champion = 0;
  for (size_t kernel = 1; kernel < entrants.size(); ++kernel) try {
      if (skipped.contains(kernel)) continue;
      alarm(patience);
      CheckCandidate(stand, *job, kernel);
      if (kernel == job->getChampion()) champion = passed.size();
      passed.push_back(kernel);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kTransient) throw;
      WriteFailure(error, entrants[kernel]);
    }
  if (!times) return result.Bytes();

  alarm(kLongestStep);
  stand.Time([&](const TestStand::Timer& time) {
    const Standings standings = HoldContest(passed.size(), champion, [&](size_t entrant) {
      alarm(patience);
      return time(passed[entrant]);
    });
    for (size_t i = 0; i < passed.size(); ++i) entrants[passed[i]].setRatio(standings.ratios[i]);
    result->setChampion(passed[standings.champion]);
    result->setSeconds(standings.seconds);
  });
  result->setMachine(stand.on_gpu() ? NameOfGpu(0) : NameOfHostCpu());
  return result.Bytes();
}

std::string InChild(std::string_view input, const std::set<size_t>& skipped, bool times) {
  std::vector<std::string> words = {times ? "time" : "check"};
  for (const size_t kernel : skipped) words.push_back(Cat(kernel));
  return RunInChild(kMeasureSubcommand, input, words);
}

// Tries each in a child of its own, to find those that ended the first one.
std::string MeasureWithoutCulprits(std::string_view input) {
  const size_t count = Parsed<schema::MeasureJob>(input)->getKernels().size();
  std::set<size_t> all;
  for (size_t kernel = 1; kernel < count; ++kernel) all.insert(kernel);
  InChild(input, all, false);
  std::map<size_t, Error> culprits;
  std::set<size_t> skipped;
  for (const size_t kernel : all) try {
      std::set<size_t> others = all;
      others.erase(kernel);
      InChild(input, others, false);
    } catch (const Error& error) {
      culprits.emplace(kernel, InvalidInput(error.what()));
      skipped.insert(kernel);
    }
  Draft<schema::Measurement> result(*Parsed<schema::Measurement>(InChild(input, skipped, true)));
  for (const auto& [kernel, error] : culprits) WriteFailure(error, result->getEntrants()[kernel]);
  return result.Bytes();
}

}  // namespace

Outcome RunMeasureJob(std::string_view input) try {
  try {
    return InChild(input, {}, true);
  } catch (const Error&) {
    return MeasureWithoutCulprits(input);
  }
} catch (...) {
  return CurrentError();
}

int RunMeasureProcess(std::span<char*> arguments) {
  return ServeParent(arguments, [](std::string_view input, std::span<char*> words) {
    Require(!words.empty(), "that subcommand is for Kiln's own use");
    std::set<size_t> skipped;
    for (const char* word : words.subspan(1)) skipped.insert(std::stoul(word));
    return MeasureBut(input, skipped, words[0] == std::string_view("time"));
  });
}

}  // namespace kiln
