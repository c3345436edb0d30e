#include "tools/client/trials.h"

#include <unistd.h>

#include "artifacts/keys.h"
#include "compiler/tuning/contest.h"
#include "tools/client/shelf.h"
#include "worker/child_job.h"
#include "worker/trial.h"

namespace kiln {
namespace {

constexpr unsigned kLongestTrialSeconds = 30 * 60;

}  // namespace

std::string TrialOf(std::span<const TestCase> cases, int threads, bool outputs, bool times) {
  Draft<schema::Trial> trial;
  auto sets = trial->initInputs(cases.size());
  for (uint32_t i = 0; i < sets.size(); ++i) WriteTensors(ViewsOf(cases[i].inputs), sets[i]);
  trial->setThreads(threads);
  trial->setOutputs(outputs);
  trial->setTimes(times);
  return trial.Bytes();
}

std::string RunTrialHere(const std::vector<std::filesystem::path>& bundles,
                         const std::string& trial) {
  return RunInChild(kTrialSubcommand, trial, {bundles.begin(), bundles.end()});
}

int RunTrialProcess(std::span<char*> arguments) {
  alarm(kLongestTrialSeconds);
  return ServeParent(arguments, [](std::string_view input, std::span<char*> paths) {
    std::deque<Bundle> bundles;
    for (const char* path : paths) bundles.emplace_back(path);
    return RunTrial(bundles, *Parsed<schema::Trial>(input));
  });
}

std::string RunTrialOnFarm(const Request& request, const ModelFile& model,
                           const ModelResult& compiled, const std::string& trial, Farm& farm) {
  Draft<schema::TrialRequest> asked;
  asked->setId(RandomId());
  asked->setCompiler(compiled.compiler);
  asked->setTarget(request.target);
  const auto ask = [&] { return farm.Ask([&](auto call) { call.setTrial(*asked); }); };
  ask();

  const Shelf shelf(farm);
  auto job = asked->initJob();
  const Digest plan = DigestOf(PlanJobFor(request, model));
  const std::optional<Digest> tuning = Digest::FromText(compiled.tuning_available);
  job.setManifest(AsData((tuning ? TunedJob(plan, *tuning) : plan).view()));
  job.setWeights(*Parsed<schema::WeightList>(shelf.UploadWeights(model.weights()).list));
  Chunks chunks(farm);
  chunks.Add(trial, [&](uint32_t count) { return job.initTrial(count); });
  shelf.Upload(chunks);
  for (;; farm.AwaitNews()) {
    if (const Farm::Answer answer = ask(); answer->isChunk())
      return std::string(AsView(answer->getChunk()));
  }
}

double MedianOf(std::vector<double> values) {
  Require(!values.empty(), "a trial came back without its times");
  return Median(std::move(values));
}

}  // namespace kiln
