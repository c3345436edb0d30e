#include "compiler/variants/base_model.h"

#include <optional>

#include "compiler/variants/adapter_slots.h"
#include "compiler/variants/merge_adapter.h"
#include "compiler/variants/placement.h"

namespace kiln::compiler {
namespace {

namespace fs = std::filesystem;

// Each pointer to a file keeps the object that owns the file.
void AddFiles(const std::shared_ptr<const protocol::Checkpoint>& checkpoint, ModelFile& model) {
  for (const MappedFile& file : checkpoint->files()) model.AddFile({checkpoint, &file});
}

void AddFiles(const std::shared_ptr<const protocol::LoraAdapter>& adapter, ModelFile& model) {
  for (const MappedFile* file : adapter->Files()) model.AddFile({adapter, file});
}

// Runs `work`, whose errors are about the file or folder at `path`.
void About(const fs::path& path, const ModelFile& model, const std::function<void()>& work) {
  model.BlamingChanges([&] {
    if (const std::optional<Error> error = RefusalOf(work)) throw error->In(path.string());
  });
}

}  // namespace

struct BaseModel::State {
  // A batch norm counts its batches in training, and no export has that number.
  protocol::StoredTensors Used(protocol::StoredTensors tensors) const {
    std::erase_if(tensors, [&](const auto& entry) {
      return entry.first.ends_with(".num_batches_tracked") ||
             protocol::MatchesTensor(unused, entry.first);
    });
    return tensors;
  }

  std::vector<std::string> unused;
  protocol::StoredTensors base;
  std::optional<ModelFile> model;
  std::optional<Locator> locator;
  std::optional<Placement> placement;
};

BaseModel::BaseModel(const BaseSettings& settings)
    : state_(std::make_unique<State>(settings.unused)) {
  State& state = *state_;
  std::shared_ptr<const protocol::Checkpoint> base;
  if (!settings.base_weights.empty()) {
    base = std::make_shared<const protocol::Checkpoint>(settings.base_weights);
    state.base = base->tensors();
  }
  const auto adapters = std::make_shared<std::deque<protocol::LoraAdapter>>();
  for (const fs::path& folder : settings.slots_for) adapters->emplace_back(folder);
  const auto edit = [&](onnx::ModelProto& proto, ModelSource& source) -> std::string {
    Locator& locator = state.locator.emplace(StudyExport(proto, source), state.base);
    if (adapters->empty()) return "";
    return AddAdapterSlots(*adapters, settings.slot_rank, settings.unused, locator, proto);
  };
  ModelFile& model = state.model.emplace(settings.path, settings.outputs, settings.overridable,
                                         settings.states, edit);
  if (base) AddFiles(base, model);
  for (const protocol::LoraAdapter& adapter : *adapters)
    AddFiles(std::shared_ptr<const protocol::LoraAdapter>(adapters, &adapter), model);
  state.placement.emplace(model, *state.locator, state.base, settings.frozen);
  if (!adapters->empty())
    state.placement->RequireNothingFolded(adapters->front().layers().begin()->first);
}

BaseModel::~BaseModel() = default;

ModelFile BaseModel::Variant(const fs::path& weights, const fs::path& adapter) {
  State& state = *state_;
  ModelFile variant = state.model.value();
  Placement& placement = state.placement.value();
  if (!weights.empty()) {
    const auto checkpoint = std::make_shared<const protocol::Checkpoint>(weights);
    AddFiles(checkpoint, variant);
    About(weights, variant,
          [&] { placement.Apply(state.Used(checkpoint->tensors()), false, variant); });
  }
  if (!adapter.empty()) {
    const auto lora = std::make_shared<const protocol::LoraAdapter>(adapter);
    AddFiles(lora, variant);
    About(adapter, variant, [&] {
      const protocol::StoredTensors saved = state.Used(lora->tensors());
      Require(
          saved.empty() || weights.empty(),
          "the adapter has tensors in place of the model's, so it cannot be merged with --weights");
      placement.Apply(saved, true, variant);
      MergeLayers(*lora, state.unused, state.locator.value(), placement, variant);
      placement.RequireNothingFolded(lora->layers().begin()->first);
    });
  }
  return variant;
}

}  // namespace kiln::compiler
