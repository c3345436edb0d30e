#include "client/check/trials.h"

#include "client/build/upload_weights.h"
#include "client/rpc/chunk_transfer.h"
#include "compiler/tuning/tournament.h"
#include "protocol/schema/keys.h"
#include "worker/jobs/trial.h"

namespace kiln::client {

std::string TrialOf(std::span<const TestCase> cases, int threads, bool outputs, bool times,
                    const std::string& target) {
  Draft<schema::Trial> trial;
  auto sets = trial->initInputs(cases.size());
  for (uint32_t i = 0; i < sets.size(); ++i)
    worker::WriteTensors(ViewsOf(cases[i].inputs), sets[i]);
  trial->setThreads(threads);
  trial->setOutputs(outputs);
  trial->setTimes(times);
  trial->setTarget(target);
  return trial.Bytes();
}

std::string RunTrialOnFarm(const Request& request, const compiler::ModelFile& model,
                           const ModelResult& compiled, const std::string& trial, Farm& farm) {
  Draft<schema::TrialRequest> asked;
  asked->setId(RandomId());
  asked->setCompiler(compiled.compiler);
  asked->setTarget(request.target);
  const auto ask = [&] { return farm.Ask([&](auto call) { call.setTrial(*asked); }); };
  ask();

  auto job = asked->initJob();
  const Digest plan = DigestOf(PlanJobFor(request, model));
  const std::optional<Digest> tuning = Digest::FromText(compiled.tuning_available);
  job.setManifest(AsData((tuning ? protocol::TunedJob(plan, *tuning) : plan).view()));
  std::string result;
  farm.RepeatIfInterrupted([&] {
    job.setWeights(*Parsed<schema::WeightList>(UploadWeights(model.weights(), farm).list));
    Chunks chunks(farm);
    chunks.Add(trial, [&](uint32_t count) { return job.initTrial(count); });
    ChunkTransfer(farm).Upload(chunks);
    Farm::Answer answer = ask();
    for (; !answer->isChunk(); answer = ask()) farm.AwaitNotification();
    result = AsView(answer->getChunk());
  });
  return result;
}

double MedianOf(std::vector<double> values) {
  Require(!values.empty(), "a trial came back without its times");
  return compiler::Median(std::move(values));
}

}  // namespace kiln::client
