#include "client/build/variants.h"

#include <map>
#include <utility>

#include "client/build/model_paths.h"
#include "protocol/checkpoint/lora.h"

namespace kiln::client {
namespace {

namespace fs = std::filesystem;

// A checkpoint or an adapter.
struct Found {
  fs::path path;
  std::string name;
};

struct Finds {
  std::vector<Found> all;
  bool is_open = false;  // Whether there could have been several.
};

// Both return the path that stands for a match. A pattern may match other things too, for which
// they return nothing.
fs::path CheckpointAt(const fs::path& path, bool is_match) {
  const bool holds_one = fs::is_directory(path)
                             ? !PathsMatching(path, "*.safetensors").empty()
                             : path.string().ends_with(".safetensors") ||
                                   path.string().ends_with(".safetensors.index.json");
  return holds_one || !is_match ? protocol::MainFileOf(path) : fs::path();
}

fs::path AdapterAt(const fs::path& path, bool is_match) {
  const bool is_part = path.filename() == protocol::kAdapterSettingsName ||
                       path.filename() == "adapter_model.safetensors";
  const fs::path folder = is_part ? path.parent_path() / "." : path;
  return !is_match || fs::exists(folder / protocol::kAdapterSettingsName)
             ? folder.lexically_normal()
             : "";
}

// Returns a path whose stem is the name. Transformers calls every checkpoint model.safetensors, so
// its folder names it.
fs::path NamingPath(const fs::path& path, bool is_adapter) {
  const fs::path folder =
      fs::absolute(is_adapter ? path / "x" : path).lexically_normal().parent_path();
  const std::string stem = is_adapter ? "model" : protocol::StemOfCheckpoint(path);
  return Cat((stem == "model" ? folder : folder / stem).string(), ".kiln");
}

Finds FindAll(const std::vector<PathPattern>& patterns, bool are_adapters) {
  Finds finds{.is_open = patterns.size() > 1};
  std::map<fs::path, fs::path> folders;  // By the path of each find, where its pattern starts.
  for (const auto& [folder, pattern] : patterns) {
    const bool is_pattern = HasWildcard(pattern) && !fs::exists(folder / pattern);
    finds.is_open |= is_pattern;
    bool has_match = false;
    for (const fs::path& path :
         is_pattern ? PathsMatching(folder, pattern) : std::vector{folder / pattern}) {
      const fs::path found = (are_adapters ? AdapterAt : CheckpointAt)(path, is_pattern);
      has_match |= !found.empty();
      if (!found.empty()) folders.emplace(found, folder);
    }
    Require(has_match, "no ", are_adapters ? "adapter" : "checkpoint", " matches ",
            (folder / pattern).string());
  }
  std::vector<fs::path> naming;
  naming.reserve(folders.size());
  for (const auto& [path, folder] : folders) naming.push_back(NamingPath(path, are_adapters));
  const fs::path common = CommonFolder(naming);
  for (size_t i = 0; const auto& [path, folder] : folders)
    finds.all.push_back({path, ModelName(naming[i++], folder.empty() ? common : folder)});
  return finds;
}

}  // namespace

std::vector<NamedVariant> VariantsOf(const ListedModel& model, const Choices& overrides) {
  const auto chosen = [&]<typename T>(std::optional<T> Choices::* field) {
    return (overrides.*field).value_or((model.choices.*field).value_or(T()));
  };
  const Finds weights = FindAll(chosen(&Choices::weights), false);
  Finds adapters = FindAll(chosen(&Choices::adapters), true);
  Variation common{.base_weights = chosen(&Choices::base_weights),
                   .unused = chosen(&Choices::unused_weights),
                   .frozen = chosen(&Choices::frozen_weights),
                   .slot_rank = chosen(&Choices::adapter_rank)};
  if (!common.base_weights.empty()) common.base_weights = protocol::MainFileOf(common.base_weights);
  if (chosen(&Choices::adapter_slots)) {
    Require(!adapters.all.empty(),
            "slots for adapters need an adapter that shows which layers get them");
    for (const Found& adapter : std::exchange(adapters, {}).all)
      common.slots_for.push_back(adapter.path);
  }
  Require(common.slot_rank == 0 || !common.slots_for.empty(), "an adapter rank is only for slots");
  Require(!weights.is_open || !adapters.is_open,
          "there can be several checkpoints or several adapters, but not both");
  if (!weights.all.empty()) common.weights = weights.all[0].path;
  if (!adapters.all.empty()) common.adapter = adapters.all[0].path;
  if (!common.changes_weights()) return {{model.name, common}};
  const bool by_adapter = !adapters.all.empty() && !weights.is_open;
  const Finds& varied = by_adapter ? adapters : weights;
  std::vector<NamedVariant> variants;
  for (const auto& [path, name] : varied.all) {
    (by_adapter ? common.adapter : common.weights) = path;
    const std::string under = varied.is_open ? Cat(model.name, "/", name) : model.name;
    variants.push_back({model.is_named ? under : name, common});
  }
  return variants;
}

}  // namespace kiln::client
