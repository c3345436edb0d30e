#include "worker/jobs/trial.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/message.h"
#include "protocol/bundle/describe.h"
#include "protocol/schema/wire.h"
#include "runtime/session.h"
#include "worker/process/child_job.h"

namespace kiln::worker {
namespace {

using runtime::Bundle;
using runtime::Session;
using runtime::TensorView;

using Clock = std::chrono::steady_clock;

// The length of one timed batch of runs. It is long compared with the clock's resolution and with
// warming the caches, and short compared with drifts in the machine's speed.
constexpr double kTurnMilliseconds = 10;
constexpr double kShortestRunMilliseconds = 1e-4;
constexpr size_t kMinRounds = 10;
constexpr unsigned kLongestTrialSeconds = 30 * 60;
constexpr std::chrono::milliseconds kTimePerBundle(500);

// Returns the mean time of `runs` runs, in milliseconds.
double Time(Session& session, std::span<const TensorView> inputs, int runs) {
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < runs; ++i) session.Run(inputs);
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count() / runs;
}

// The order is reversed after each round, so that a drift favours no bundle.
std::vector<std::vector<double>> TimeInTurn(const std::deque<Bundle>& bundles,
                                            std::span<const TensorView> inputs, int threads) {
  std::deque<Session> sessions;
  std::vector<int> runs;
  for (const Bundle& bundle : bundles) {
    Session& session = sessions.emplace_back(bundle, Session::Options{.threads = threads});
    session.Run(inputs);
    runs.push_back(static_cast<int>(std::ceil(
        kTurnMilliseconds / std::max(kShortestRunMilliseconds, Time(session, inputs, 1)))));
  }
  std::vector<std::vector<double>> times(bundles.size());
  const Clock::time_point end = Clock::now() + kTimePerBundle * bundles.size();
  for (size_t round = 0; round < kMinRounds || round % 2 == 1 || Clock::now() < end; ++round) {
    for (size_t turn = 0; turn < bundles.size(); ++turn) {
      const size_t i = round % 2 == 0 ? turn : bundles.size() - 1 - turn;
      times[i].push_back(Time(sessions[i], inputs, runs[i]));
    }
  }
  return times;
}

}  // namespace

void WriteTensors(std::span<const TensorView> tensors, schema::TensorSet::Builder out) {
  constexpr size_t kLargestBlob = (size_t{1} << 29) - 1;  // Cap'n Proto's limit.
  auto list = out.initTensors(tensors.size());
  for (uint32_t i = 0; const TensorView& view : tensors) {
    if (BytesOf(view).size() > kLargestBlob)
      throw Unsupported("'", view.name, "' is past the limit of 512 MiB for a check");
    auto tensor = list[i++];
    tensor.setName(view.name);
    tensor.setElementType(static_cast<uint8_t>(view.type));
    Fill(tensor.initShape(view.shape.size()), view.shape);
    tensor.setBytes(AsData(BytesOf(view)));
  }
}

std::vector<TensorView> ReadTensors(schema::TensorSet::Reader set) {
  std::vector<TensorView> views;
  for (const auto tensor : set.getTensors()) {
    const std::optional<ElementType> type = ElementTypeNumbered(tensor.getElementType());
    if (!type) throw InvalidInput("a tensor has no known element type");
    const TensorView& view = views.emplace_back(
        AsString(tensor.getName()), *type, ToVector(tensor.getShape()), tensor.getBytes().begin());
    protocol::RequireBytesOfShape(view.type, view.shape, tensor.getBytes().size());
  }
  return views;
}

std::string RunTrial(const std::deque<Bundle>& bundles, schema::Trial::Reader trial) {
  const auto sets = trial.getInputs();
  Require(!bundles.empty() && sets.size() > 0, "a trial needs a bundle and inputs");
  const int threads =
      static_cast<int>(std::clamp<uint32_t>(trial.getThreads(), 1, runtime::kMaxThreads));
  Draft<schema::TrialResult> result;
  result->setThreads(threads);
  result->setHost(HostName());
  if (trial.getOutputs()) {
    Session session(bundles[0], {.threads = threads, .guarded = true});
    auto outputs = result->initOutputs(sets.size());
    for (uint32_t i = 0; i < sets.size(); ++i) {
      session.SetSeed(0);  // The reference evaluator draws the numbers of a first run.
      WriteTensors(session.Run(ReadTensors(sets[i])), outputs[i]);
    }
  }
  if (trial.getTimes()) {
    auto lists = result->initTimes(bundles.size());
    for (uint32_t i = 0; const auto& times : TimeInTurn(bundles, ReadTensors(sets[0]), threads))
      Fill(lists.init(i++, times.size()), times);
  }
  return result.Bytes();
}

std::string RunTrialHere(const std::vector<std::filesystem::path>& bundles,
                         const std::string& trial) {
  return RunInChild(kTrialSubcommand, trial, {bundles.begin(), bundles.end()});
}

int RunTrialProcess(std::span<char*> arguments) {
  alarm(kLongestTrialSeconds);
  return ServeParent(arguments, [](std::string_view input, std::span<char*> paths) {
    const Parsed<schema::Trial> trial(input);
    std::deque<Bundle> bundles;
    for (const char* path : paths)
      bundles.emplace_back(path, runtime::OpenOptions{.target = AsString(trial->getTarget())});
    return RunTrial(bundles, *trial);
  });
}

}  // namespace kiln::worker
