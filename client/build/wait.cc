#include "client/build/wait.h"

#include <set>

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

struct Labels {
  std::vector<ModelResult> models;
  std::vector<fs::path> bundles;  // Relative to the output.
};

Labels LabelsOf(const std::string& id, uint32_t size, Farm& farm) {
  Labels labels;
  while (labels.models.size() < size) {
    const Farm::Answer answer =
        farm.Ask(About(id, [&](auto request) { request.setLabels(labels.models.size()); }));
    Require(answer->getLabels().size() > 0, "the build ", id, " has lost its models");
    for (const auto label : answer->getLabels()) {
      labels.models.push_back(ResultForLabel(label));
      labels.bundles.emplace_back(AsString(label.getBundle()));
    }
  }
  return labels;
}

void Collect(const std::string& id, schema::ModelResult::Reader result,
             artifacts::WeightFolder* folder, Farm& farm, ResultCollector& collector) {
  const uint32_t index = result.getIndex();
  if (collector.Has(index)) return;
  const auto label = result.getLabel();
  ModelResult& model = collector.model(index);
  model = ResultForLabel(label);
  if (result.hasFailure()) {
    for (const auto op : label.getUnsupportedOps()) model.unsupported_ops.push_back(AsString(op));
  }
  if (!protocol::IsPlainRelativePath(AsString(label.getBundle())))
    return collector.Fail(index, InvalidInput("its bundle's name leads out of the folder"));
  const fs::path& bundle = collector.bundle(index);
  collector.Take(
      id, result, [&](schema::Manifest::Reader manifest, schema::WeightList::Reader list) {
        const protocol::ChunkSource download =
            std::bind_front(&ChunkTransfer::Download, ChunkTransfer(farm, id));
        // A whole bundle needs every weight, and one download of them all is the quickest.
        std::optional<worker::WeightFile> file;
        const std::vector<compiler::WeightView> weights =
            folder != nullptr
                ? worker::WeightsOnDemand(list, download)
                : file.emplace(list, download, fs::absolute(bundle).parent_path()).weights();
        const auto source = [&] { return Digest::FromBytes(AsView(label.getSourceDigest())); };
        return ResultCollector::Written{
            worker::Assemble(
                manifest, weights, source, bundle, [&] { farm.CheckIn(); }, folder),
            source()};
      });
}

}  // namespace

Report WaitFor(const std::string& id, const fs::path& output, const fs::path& shared_weights,
               Farm& farm, BuildObserver& observer) {
  const Farm::Answer first = Watch(farm, id).Next();
  const auto settings = first->getProgress().getStatus().getSettings();
  Require(settings.getKept(), "the build ", id,
          " is that of a kiln compile, which gets its results");
  auto [models, bundles] = LabelsOf(id, settings.getSize(), farm);
  const size_t count = std::set(bundles.begin(), bundles.end()).size();
  Require(output.extension() != ".kiln" || count == 1, output.string(),
          " names one bundle, and there are ", count, " to write; give a folder");
  for (fs::path& bundle : bundles)
    bundle = output.empty() || output.extension() == ".kiln" ? output : output / bundle;
  std::optional<artifacts::WeightFolder> folder;
  if (!shared_weights.empty()) folder.emplace(shared_weights);
  ResultCollector collector(farm, observer, std::move(models), std::move(bundles));
  try {
    for (Watch watch(farm, id);; farm.AwaitNotification()) {
      const Farm::Answer last = watch.CatchUp([&](schema::ModelResult::Reader result) {
        Collect(id, result, folder ? &*folder : nullptr, farm, collector);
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
