#include "client/build/inputs.h"

#include <algorithm>
#include <map>
#include <utility>

#include "client/build/fleet_file.h"
#include "client/build/model_paths.h"
#include "client/build/variants.h"
#include "compiler/loop/target.h"
#include "compiler/onnx/model_file.h"
#include "protocol/schema/wire.h"

namespace kiln::client {
namespace {

namespace fs = std::filesystem;

bool IsFleetFile(const fs::path& path) { return compiler::ExtensionOf(path) == ".toml"; }

std::vector<ListedModel> ModelsIn(const fs::path& folder) {
  std::vector<ListedModel> models;
  for (const fs::path& path : ModelsMatching(folder, kAllModels))
    models.push_back({ModelName(path, folder), path});
  Require(!models.empty(), folder.string(), ": the folder has no .onnx or .onnxtxt file");

  return models;
}

std::vector<ListedModel> ListModels(const std::vector<fs::path>& inputs) {
  Require(std::ranges::none_of(inputs, &fs::path::empty), "an input is empty");
  std::vector<fs::path> files = inputs;
  std::erase_if(
      files, [](const fs::path& input) { return fs::is_directory(input) || IsFleetFile(input); });
  const fs::path common = CommonFolder(files);
  std::vector<ListedModel> models;
  for (const fs::path& input : inputs) {
    if (fs::is_directory(input)) {
      std::ranges::move(ModelsIn(input), std::back_inserter(models));
    } else if (IsFleetFile(input)) {
      std::ranges::move(ReadFleetFile(input), std::back_inserter(models));
    } else {
      models.push_back({ModelName(input, common), input});
    }
  }
  return models;
}

// Without any, a universal bundle is for every x86-64 target, and another for this machine.
std::vector<std::string> ResolvedTargets(const std::vector<std::string>& names, bool is_universal) {
  std::vector<std::string> targets;
  for (const std::string& name : names) {
    const std::string_view target = compiler::TargetNamed(name).name;
    if (std::ranges::count(targets, target) == 0) targets.emplace_back(target);
  }
  if (!names.empty()) return targets;
  if (!is_universal) return {std::string(compiler::TargetNamed("host").name)};
  for (const compiler::Target& target : compiler::AllTargets()) {
    if (target.architecture == compiler::Target::Architecture::kX86)
      targets.emplace_back(target.name);
  }
  return targets;
}

// With several models, the command line's shapes apply to those that have the names.
void ApplyShapes(const compiler::InputShapes& given, bool is_only_model, Request& request) {
  compiler::InputShapes& shapes = is_only_model ? request.shapes : request.shared_shapes;
  shapes = Overlay(given, shapes);
  if (is_only_model) return;
  std::erase_if(request.shapes.shapes,
                [&](const auto& entry) { return given.shapes.contains(entry.first); });
  std::erase_if(request.shapes.dimensions,
                [&](const auto& entry) { return given.dimensions.contains(entry.first); });
}

class Expansion {
 public:
  Expansion(const Overrides& overrides, bool has_one_model)
      : overrides_(overrides),
        has_one_model_(has_one_model),
        is_bundle_(overrides.format == Format::kBundle) {}

  void Add(const ListedModel& model) {
    const bool is_universal =
        overrides_.choices.universal.value_or(model.choices.universal.value_or(false));
    const std::vector<std::string> targets = ResolvedTargets(
        overrides_.targets.empty() ? model.targets : overrides_.targets, is_universal);
    for (const NamedVariant& variant : VariantsOf(model, overrides_.choices)) {
      Require(is_bundle_ || (!is_universal && variant.variation.is_plain()),
              "a model for ONNX Runtime can have neither --universal, --weights nor --adapter");
      for (bool has_cpu = false; const std::string& target : targets) {
        const bool is_united = is_universal && !compiler::TargetNamed(target).is_gpu();
        const std::string own = targets.size() == 1 ? variant.name : variant.name + "." + target;
        const std::string stem = is_united ? variant.name : own;
        if (!is_united || !std::exchange(has_cpu, true)) Claim(stem, model, variant.variation);
        Request& request = requests_.emplace_back(
            variant.name, model.path, target, model.shapes, model.shared_shapes,
            overrides_.choices.Over(model.choices.Over(overrides_.options)),
            overrides_.output / (stem + (is_bundle_ ? ".kiln" : "_ctx.onnx")),
            overrides_.dump.empty() ? "" : overrides_.dump / own, model.test, "",
            variant.variation);
        ApplyShapes(overrides_.shapes, has_one_model_, request);
      }
      Require(requests_.size() <= protocol::kMaxModelsPerBuild, "there are more than ",
              protocol::kMaxModelsPerBuild, " bundles to make, which is the limit");
    }
  }

  std::vector<Request> Finish() {
    const fs::path& output = overrides_.output;
    Require(is_bundle_ || output.extension() != ".kiln", output.string(),
            " names a bundle, and --format onnxruntime writes a .onnx file or a folder");
    if (output.extension() == (is_bundle_ ? ".kiln" : ".onnx")) {
      Require(taken_.size() == 1, output.string(), " names one ", is_bundle_ ? "bundle" : "model",
              ", and there are ", taken_.size(), " to write; give a folder");
      for (Request& request : requests_) request.bundle = output;
    }
    return std::move(requests_);
  }

 private:
  void Claim(const std::string& stem, const ListedModel& model, const Variation& variation) {
    const fs::path& change = variation.adapter.empty() ? variation.weights : variation.adapter;
    const std::string source =
        model.path.string() + (change.empty() ? "" : " with " + change.string());
    const auto [other, is_new] = taken_.try_emplace(stem, source);
    Require(is_new, other->second, " and ", source, " would both be named ", stem,
            "; give their common folder, or name them in a fleet file");
  }

  const Overrides& overrides_;
  bool has_one_model_;
  bool is_bundle_;
  std::vector<Request> requests_;
  std::map<std::string, std::string> taken_;  // By the stem of each file, what it is made from.
};

}  // namespace

std::vector<Request> ExpandInputs(const std::vector<fs::path>& inputs, const Overrides& overrides) {
  const std::vector<ListedModel> models = ListModels(inputs);
  Expansion expansion(overrides, models.size() == 1);
  for (const ListedModel& model : models) expansion.Add(model);
  return expansion.Finish();
}

}  // namespace kiln::client
