#include "client/build/inputs.h"

#include <algorithm>
#include <map>

#include "client/build/fleet_file.h"
#include "client/build/model_paths.h"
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

fs::path CommonFolder(const std::vector<fs::path>& files) {
  fs::path common;
  for (const fs::path& file : files) {
    const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
    if (common.empty()) common = folder;
    while (std::ranges::mismatch(common, folder).in1 != common.end()) common = common.parent_path();
  }
  return common;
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

std::vector<std::string> ResolvedTargets(const std::vector<std::string>& names) {
  std::vector<std::string> targets;
  for (const std::string& name : names.empty() ? std::vector<std::string>{"host"} : names) {
    const std::string_view target = compiler::TargetNamed(name).name;
    if (std::ranges::count(targets, target) == 0) targets.emplace_back(target);
  }
  return targets;
}

}  // namespace

std::vector<Request> ExpandInputs(const std::vector<fs::path>& inputs, const Overrides& overrides) {
  const std::vector<ListedModel> models = ListModels(inputs);
  const bool is_bundle = overrides.format == Format::kBundle;
  std::vector<Request> requests;
  std::map<std::string, fs::path> taken;
  for (const ListedModel& model : models) {
    const std::vector<std::string> targets =
        ResolvedTargets(overrides.targets.empty() ? model.targets : overrides.targets);
    for (const std::string& target : targets) {
      const std::string stem = targets.size() == 1 ? model.name : model.name + "." + target;
      const auto [other, is_new] = taken.try_emplace(stem, model.path);
      Require(is_new, other->second.string(), " and ", model.path.string(), " would both be named ",
              stem, "; give their common folder, or name them in a fleet file");
      Request& request =
          requests.emplace_back(model.name, model.path, target, model.shapes, model.shared_shapes,
                                overrides.choices.Over(model.choices.Over(overrides.options)),
                                overrides.output / (stem + (is_bundle ? ".kiln" : "_ctx.onnx")),
                                overrides.dump.empty() ? "" : overrides.dump / stem, model.test);
      compiler::InputShapes& shapes = models.size() == 1 ? request.shapes : request.shared_shapes;
      shapes = Overlay(overrides.shapes, shapes);
      if (models.size() == 1) continue;
      std::erase_if(request.shapes.shapes, [&](const auto& entry) {
        return overrides.shapes.shapes.contains(entry.first);
      });
      std::erase_if(request.shapes.dimensions, [&](const auto& entry) {
        return overrides.shapes.dimensions.contains(entry.first);
      });
    }
  }
  Require(requests.size() <= protocol::kMaxModelsPerBuild, "there are ", requests.size(),
          " bundles to make, and the limit is ", protocol::kMaxModelsPerBuild);
  Require(is_bundle || overrides.output.extension() != ".kiln", overrides.output.string(),
          " names a bundle, and --format onnxruntime writes a .onnx file or a folder");
  if (overrides.output.extension() == (is_bundle ? ".kiln" : ".onnx")) {
    Require(requests.size() == 1, overrides.output.string(), " names one ",
            is_bundle ? "bundle" : "model", ", and there are ", requests.size(),
            " to write; give a folder");
    requests[0].bundle = overrides.output;
  }
  return requests;
}

}  // namespace kiln::client
