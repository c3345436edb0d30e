#include "protocol/checkpoint/lora.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <regex>

#include "protocol/checkpoint/json_text.h"

namespace kiln::protocol {
namespace {

// std::regex recurses for each character, of a pattern and of a name.
constexpr size_t kLongestLayerName = 1024;
// Ordered JSON finds a key by a linear search, and recurses when it copies a nested value.
constexpr size_t kMaxSettingsBytes = size_t{256} << 10;
constexpr int64_t kMostBrackets = 1000;

// The settings that are read here, or that affect only training and which tensors are saved.
constexpr auto kKnownSettings = std::to_array<std::string_view>({"alpha_pattern",
                                                                 "auto_mapping",
                                                                 "base_model_name_or_path",
                                                                 "bias",
                                                                 "eva_config",
                                                                 "exclude_modules",
                                                                 "fan_in_fan_out",
                                                                 "inference_mode",
                                                                 "init_lora_weights",
                                                                 "layers_pattern",
                                                                 "layers_to_transform",
                                                                 "lora_alpha",
                                                                 "lora_dropout",
                                                                 "megatron_core",
                                                                 "modules_to_save",
                                                                 "peft_type",
                                                                 "peft_version",
                                                                 "qalora_group_size",
                                                                 "r",
                                                                 "rank_pattern",
                                                                 "revision",
                                                                 "runtime_config",
                                                                 "target_modules",
                                                                 "task_type",
                                                                 "use_dora",
                                                                 "use_rslora"});
// The other ways to start an adapter take its first value out of the model's own weights.
constexpr auto kPlainStarts = std::to_array<std::string_view>({"gaussian", "eva", "orthogonal"});

struct LoraSettings {
  double alpha = 0;
  std::vector<std::pair<std::regex, double>> alphas;  // The first that matches a layer applies.
  bool is_rank_stabilised = false;
  bool is_dora = false;
  bool has_inputs_first = false;

  float ScaleOf(const std::string& name, int64_t rank) const {
    const auto found = std::ranges::find_if(
        alphas, [&](const auto& entry) { return std::regex_match(name, entry.first); });
    return static_cast<float>((found == alphas.end() ? alpha : found->second) /
                              (is_rank_stabilised ? std::sqrt(rank) : static_cast<double>(rank)));
  }
};

std::regex LayerPattern(const std::string& pattern) try {
  Require(pattern.size() <= kLongestLayerName, "a pattern of alpha_pattern is too long");
  return std::regex(Cat("(.*\\.)?(", pattern, ")"));
} catch (const std::regex_error&) {
  throw Unsupported("the pattern '", pattern, "' of alpha_pattern is not supported");
}

// The order of the patterns matters, so the text is read as ordered JSON.
LoraSettings LoraSettingsOf(const nlohmann::ordered_json& json) {
  if (const std::string type = json.at("peft_type"); type != "LORA")
    throw Unsupported("only LoRA adapters are supported, and this is ", type);
  for (const auto& [name, value] : json.items()) {
    const bool is_plain =
        name == "init_lora_weights"
            ? !value.is_string() || std::ranges::count(kPlainStarts, value.get<std::string>()) > 0
            : value.empty() || value == false || std::ranges::count(kKnownSettings, name) > 0;
    if (!is_plain)
      throw Unsupported("the setting ", name, value.is_string() ? " = " + value.dump() : "",
                        " is not supported");
  }
  LoraSettings settings{.alpha = json.at("lora_alpha"),
                        .is_rank_stabilised = json.value("use_rslora", false),
                        .is_dora = json.value("use_dora", false),
                        .has_inputs_first = json.value("fan_in_fan_out", false)};
  const auto alphas = json.value("alpha_pattern", nlohmann::ordered_json());
  for (const auto& [pattern, alpha] : alphas.items())
    settings.alphas.emplace_back(LayerPattern(pattern), alpha);
  return settings;
}

// Takes the tensor that has one of these endings after the layer's name out of `tensors`.
std::optional<StoredTensor> TakePart(StoredTensors& tensors, const std::string& layer,
                                     std::initializer_list<const char*> endings) {
  for (const char* ending : endings) {
    if (auto found = tensors.extract(layer + ending)) return std::move(found.mapped());
  }
  return std::nullopt;
}

LoraLayer TakeLayer(StoredTensors& tensors, const std::string& name, const LoraSettings& settings) {
  Require(name.size() <= kLongestLayerName, "its name is too long");
  const bool is_embedding = tensors.contains(name + ".lora_embedding_A");
  const auto down = TakePart(tensors, name, {".lora_A.weight", ".lora_embedding_A"});
  const auto up = TakePart(tensors, name, {".lora_B.weight", ".lora_embedding_B"});
  const auto magnitude =
      TakePart(tensors, name, {".lora_magnitude_vector", ".lora_magnitude_vector.weight"});
  if (!down || !up) throw Unsupported("it does not have just the two matrices of LoRA");
  Require(down->shape.size() >= 2 && up->shape.size() >= 2 && down->elements() > 0 &&
              up->elements() > 0 && up->elements() / up->shape[0] == down->shape[0] &&
              IsFloat(down->type) && IsFloat(up->type),
          "its matrices, ", up->type, "[", Join(up->shape), "] and ", down->type, "[",
          Join(down->shape), "], cannot be multiplied");
  Require(magnitude ? settings.is_dora && IsFloat(magnitude->type) &&
                          magnitude->elements() == up->shape[0]
                    : !settings.is_dora,
          "its magnitudes do not agree with use_dora and its outputs");
  return {*down,        *up,
          magnitude,    settings.ScaleOf(name, down->shape[0]),
          is_embedding, is_embedding || settings.has_inputs_first};
}

// Removes what PEFT's wrappers add to a name.
std::string UnwrappedName(std::string name) {
  constexpr std::string_view kOuter = "base_model.model.";
  if (name.starts_with(kOuter)) name.erase(0, kOuter.size());
  for (const std::string_view inner : {".base_layer.", ".modules_to_save."}) {
    if (const size_t at = name.find(inner); at != std::string::npos)
      name.replace(at, inner.size(), ".");
  }
  return name;
}

}  // namespace

LoraAdapter::LoraAdapter(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kAdapterSettingsName;
  LoraSettings settings;
  try {
    const std::string_view text = settings_.emplace(path).bytes();
    Require(text.size() <= kMaxSettingsBytes, "the file is past the limit of 256 KiB");
    Require(std::ranges::count(text, '[') + std::ranges::count(text, '{') <= kMostBrackets,
            "it has more than ", kMostBrackets, " lists and objects");
    settings = ReadJsonObject<nlohmann::ordered_json>(text, LoraSettingsOf);
  } catch (const Error& error) {
    throw error.In(path.string());
  }
  for (const auto& [name, tensor] :
       checkpoint_.emplace(folder / "adapter_model.safetensors").tensors()) {
    // With `bias`, PEFT also saves the bias of a module that it has replaced by a copy.
    if (name.find(".original_module.") == std::string::npos) tensors_[UnwrappedName(name)] = tensor;
  }
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors_) {
    if (name.find(".lora_") != std::string::npos) names.push_back(name);
  }
  Require(!names.empty(), folder.string(), ": the adapter has no layers");
  for (const std::string& name : names) {
    if (!tensors_.contains(name)) continue;
    const std::string layer = name.substr(0, name.rfind(".lora_"));
    try {
      layers_[layer] = TakeLayer(tensors_, layer, settings);
      if (tensors_.contains(name)) throw Unsupported("the tensor '", name, "' is not supported");
    } catch (const Error& error) {
      throw error.In(Cat(folder.string(), ": '", layer, "'"));
    }
  }
}

std::vector<const MappedFile*> LoraAdapter::Files() const {
  return {&settings_.value(), &checkpoint_.value().files().front()};
}

}  // namespace kiln::protocol
