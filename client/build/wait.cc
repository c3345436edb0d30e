#include "client/build/wait.h"

#include "client/rpc/chunk_transfer.h"
#include "client/rpc/watch.h"
#include "worker/jobs/assemble.h"
#include "worker/jobs/weight_file.h"

namespace kiln::client {
namespace {

namespace fs = std::filesystem;

ModelResult ResultForLabel(schema::ModelLabel::Reader label) {
  return {AsString(label.getName()), AsString(label.getTarget()), AsString(label.getSource())};
}

std::vector<ModelResult> ModelsOf(const std::string& id, uint32_t size, Farm& farm) {
  std::vector<ModelResult> models;
  while (models.size() < size) {
    const Farm::Answer answer =
        farm.Ask(About(id, [&](auto request) { request.setLabels(models.size()); }));
    Require(answer->getLabels().size() > 0, "the build ", id, " has lost its models");
    for (const auto label : answer->getLabels()) models.push_back(ResultForLabel(label));
  }
  return models;
}

void Collect(const std::string& id, schema::ModelResult::Reader result, const fs::path& output,
             Farm& farm, ResultCollector& collector) {
  if (collector.Has(result.getIndex())) return;
  const auto label = result.getLabel();
  ModelResult& model = collector.model(result.getIndex());
  model = ResultForLabel(label);
  if (result.hasFailure()) {
    for (const auto op : label.getUnsupportedOps()) model.unsupported_ops.push_back(AsString(op));
  }
  const std::string name = AsString(label.getBundle());
  if (!protocol::IsPlainRelativePath(name))
    return collector.Fail(result.getIndex(),
                          InvalidInput("its bundle's name leads out of the folder"));
  const fs::path bundle = output.empty() || output.extension() == ".kiln" ? output : output / name;
  collector.Take(
      id, result, bundle, [&](schema::Manifest::Reader manifest, schema::WeightList::Reader list) {
        const worker::WeightFile file(
            list, std::bind_front(&ChunkTransfer::Download, ChunkTransfer(farm, id)),
            fs::absolute(bundle).parent_path());
        const auto source = [&] { return Digest::FromBytes(AsView(label.getSourceDigest())); };
        return ResultCollector::Written{
            worker::Assemble(manifest, file.weights(), source, bundle, [&] { farm.CheckIn(); }),
            source()};
      });
}

}  // namespace

Report WaitFor(const std::string& id, const fs::path& output, Farm& farm, BuildObserver& observer) {
  const Farm::Answer first = Watch(farm, id).Next();
  const auto settings = first->getProgress().getStatus().getSettings();
  Require(settings.getKept(), "the build ", id,
          " is that of a kiln compile, which gets its results");
  Require(output.extension() != ".kiln" || settings.getSize() == 1, output.string(),
          " names one bundle, and there are ", settings.getSize(), " to write; give a folder");
  ResultCollector collector(farm, observer, ModelsOf(id, settings.getSize(), farm));
  try {
    for (Watch watch(farm, id);; farm.AwaitNotification()) {
      const Farm::Answer last = watch.CatchUp([&](schema::ModelResult::Reader result) {
        Collect(id, result, output, farm, collector);
      });
      const auto status = last->getProgress().getStatus();
      if (status.getState() == schema::BuildStatus::State::CANCELLED && status.getEnded() == 0)
        collector.FailTheRest(InvalidInput("the build was cancelled"));
      collector.NoteStatus(status);
      if (collector.complete()) break;
    }
    collector.NameTuning(id);
  } catch (const Error& error) {
    collector.FailTheRest(error);
  }
  Report report = collector.TakeReport();
  report.build = id;
  return report;
}

}  // namespace kiln::client
