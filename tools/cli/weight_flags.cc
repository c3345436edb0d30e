// The flags for the variants of a model and for shared weights, and `kiln weights`.

#include <iostream>

#include "client/admin/shared_weights.h"
#include "tools/cli/flags.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

// An unset variable of a script must not silently mean the model's own weights.
CLI::Validator IsNotEmpty() {
  return Checked([](const std::string& text) { Require(!text.empty(), "it is empty"); });
}

CLI::Option* AddPatterns(CLI::App& command, const std::string& flag,
                         std::optional<std::vector<client::PathPattern>>& patterns,
                         const std::string& help) {
  const auto take = [&patterns](const std::vector<std::string>& given) {
    patterns.emplace();
    for (const std::string& pattern : given) patterns->push_back({{}, pattern});
  };
  return command
      .add_option_function<std::vector<std::string>>(
          flag, take, help + "; may be a pattern in quotes, and may be repeated")
      ->allow_extra_args(false)
      ->check(IsNotEmpty());
}

int CollectWeightsCommand(const fs::path& folder, const std::vector<fs::path>& places,
                          bool dry_run) {
  const client::WeightCollection done = client::CollectWeights(folder, places, dry_run);
  std::cout << Counted(done.removed, "weight") << (dry_run ? " would be removed, " : " removed, ")
            << SizeText(done.removed_bytes) << "; " << done.kept << " kept for "
            << Counted(done.bundles, "bundle") << "\n";
  return kSuccess;
}

}  // namespace

CLI::Option* AddSharedWeightsFlag(CLI::App& command, fs::path& folder) {
  return command
      .add_option("--shared-weights", folder,
                  "Keep the weights in this folder, once for all bundles")
      ->type_name("DIR")
      ->check(IsNotEmpty());
}

void AddWeightsOverride(CLI::App& command, fs::path& folder) {
  AddSharedWeightsFlag(command, folder)
      ->description(
          "Where the shared weights are (default: $KILN_SHARED_WEIGHTS, or where the bundle says)");
}

void AddVariantFlags(CLI::App& command, client::Choices& choices) {
  command.add_flag_callback(
      "--universal", [&choices] { choices.universal = true; },
      "Put the CPU targets in one bundle (default targets: all for x86-64)");
  CLI::App& group = *command.add_option_group("Fine-tunes");
  AddPatterns(group, "--weights", choices.weights,
              "Compile the model with this safetensors checkpoint")
      ->type_name("PATH");
  group
      .add_option("--base-weights", choices.base_weights,
                  "The checkpoint that the model was exported from, to match tensors by value")
      ->type_name("PATH")
      ->check(IsNotEmpty());
  group
      .add_option("--unused-weights", choices.unused_weights,
                  "Ignore these tensors or modules, which the model does not use; may be repeated")
      ->allow_extra_args(false)
      ->type_name("PATTERN");
  group
      .add_option("--frozen-weights", choices.frozen_weights,
                  "Keep these initializers, which no changed tensor went into; may be repeated")
      ->allow_extra_args(false)
      ->type_name("PATTERN");
  AddPatterns(group, "--adapter", choices.adapters, "Merge this LoRA adapter of PEFT's")
      ->type_name("DIR");
  group.add_flag_callback(
      "--adapter-slots", [&choices] { choices.adapter_slots = true; },
      "Do not merge the adapters, but let each run choose one like them");
  group.add_option("--adapter-rank", choices.adapter_rank, "Make the slots hold this rank too")
      ->check(CLI::Range(int64_t{1}, client::kMaxAdapterRank));
}

void AddWeightCommands(CommandLine& command_line) {
  CLI::App& weights =
      command_line.Add({"weights",
                        "Look after a folder of shared weights",
                        {"weights gc bundles/weights", "weights embed bert.kiln -o whole.kiln"}},
                       nullptr);
  fs::path& folder = command_line.running.shared_weights;
  auto& places = command_line.Value<std::vector<fs::path>>();
  auto& dry_run = command_line.Value<bool>();
  CLI::App& collect = command_line.Add(
      {"gc",
       "Remove the weights that no bundle uses",
       {"weights gc bundles/weights --dry-run",
        "weights gc /srv/weights /srv/models /srv/staging"}},
      [&] { return CollectWeightsCommand(folder, places, dry_run); }, &weights);
  collect.add_option("DIR", folder, "The folder of shared weights")->required()->type_name("");
  collect
      .add_option("BUNDLES", places,
                  "Bundles, or folders with bundles under them (default: the parent of DIR). The "
                  "folders that Kiln wrote bundles to always count")
      ->type_name("");
  collect.add_flag("--dry-run", dry_run, "Only count them");

  fs::path& bundle = command_line.running.bundle;
  auto& output = command_line.Value<fs::path>();
  CLI::App& embed = command_line.Add(
      {"embed", "Make a bundle whole again", {"weights embed bert.kiln -o whole.kiln"}},
      [&] {
        client::EmbedWeights(bundle, folder, output.empty() ? bundle : output);
        return kSuccess;
      },
      &weights);
  embed.add_option("BUNDLE", bundle, "A .kiln file")->required()->type_name("");
  embed.add_option("-o", output, "The whole bundle (default: in place)")->type_name("FILE.kiln");
  AddWeightsOverride(embed, folder);
}

}  // namespace kiln::cli
