#include "tools/client/wait.h"

#include "tools/client/shelf.h"
#include "tools/client/watch.h"
#include "worker/assemble.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

ModelResult ResultFor(schema::ModelLabel::Reader label) {
  return {AsString(label.getName()), AsString(label.getTarget()), AsString(label.getSource())};
}

std::vector<ModelResult> ModelsOf(const std::string& id, uint32_t size, Farm& farm) {
  std::vector<ModelResult> models;
  while (models.size() < size) {
    const Farm::Answer answer =
        farm.Ask(About(id, [&](auto request) { request.setLabels(models.size()); }));
    Require(answer->getLabels().size() > 0, "the build ", id, " has lost its models");
    for (const auto label : answer->getLabels()) models.push_back(ResultFor(label));
  }
  return models;
}

void Land(const std::string& id, schema::ModelResult::Reader result, const fs::path& output,
          Farm& farm, Delivery& delivery) {
  if (delivery.Has(result.getIndex())) return;
  const auto label = result.getLabel();
  ModelResult& model = delivery.model(result.getIndex());
  model = ResultFor(label);
  if (result.hasFailure()) {
    for (const auto op : label.getUnsupportedOps()) model.unsupported_ops.push_back(AsString(op));
  }
  const std::string name = AsString(label.getBundle());
  if (!IsPlainRelativePath(name))
    return delivery.Fail(result.getIndex(),
                         InvalidInput("its bundle's name leads out of the folder"));
  const fs::path bundle = output.empty() || output.extension() == ".kiln" ? output : output / name;
  delivery.Take(
      id, result, bundle, [&](schema::Manifest::Reader manifest, schema::WeightList::Reader list) {
        const WeightFile file(list, std::bind_front(&Shelf::Download, Shelf(farm, id)),
                              fs::absolute(bundle).parent_path());
        const auto source = [&] { return Digest::FromBytes(AsView(label.getSourceDigest())); };
        return Delivery::Written{
            Assemble(manifest, file.weights(), source, bundle, [&] { farm.CheckIn(); }), source()};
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
  Delivery delivery(farm, observer, ModelsOf(id, settings.getSize(), farm));
  try {
    for (Watch watch(farm, id);; farm.AwaitNews()) {
      const Farm::Answer last = watch.CatchUp(
          [&](schema::ModelResult::Reader result) { Land(id, result, output, farm, delivery); });
      const auto status = last->getProgress().getStatus();
      if (status.getState() == schema::BuildStatus::State::CANCELLED && status.getEnded() == 0)
        delivery.FailTheRest(InvalidInput("the build was cancelled"));
      delivery.NoteStatus(status);
      if (delivery.complete()) break;
    }
    delivery.NameTuning(id);
  } catch (const Error& error) {
    delivery.FailTheRest(error);
  }
  Report report = delivery.TakeReport();
  report.build = id;
  return report;
}

}  // namespace kiln
