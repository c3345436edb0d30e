#include "client/build/fleet_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/mapped_file.h"
#include "client/build/model_paths.h"
#include "compiler/loop/target.h"
#include "protocol/schema/wire.h"

namespace kiln::client {
namespace {

namespace fs = std::filesystem;

Error At(const toml::node& node, const std::string& message) {
  return InvalidInput("line ", node.source().begin.line, ": ", message);
}

const toml::table& TableOf(const toml::node& node, std::string_view key) {
  if (!node.is_table()) throw At(node, Cat("'", key, "' must be a table"));
  return *node.as_table();
}

std::string TextOf(const toml::node& node, std::string_view key) {
  std::string text = node.value_or<std::string>("");
  if (text.empty() || text.find('\0') != std::string::npos)
    throw At(node, Cat("'", key, "' must be text in quotes, and not empty"));
  return text;
}

int64_t SizeOf(const toml::node& node, std::string_view key) {
  const int64_t size = node.value_exact<int64_t>().value_or(-1);
  if (size < 0)
    throw At(node, Cat("the sizes of '", key, "' must be whole numbers, and not negative"));
  return size;
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i)
      diagonal =
          std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1,
                                          diagonal + (std::tolower(letter) == b[i - 1] ? 0 : 1)}));
  }
  return row.back();
}

void RequireKnownKeys(const toml::table& table, const std::vector<std::string_view>& known) {
  for (const auto& [key, value] : table) {
    const std::string_view given = key.str();
    if (std::ranges::count(known, given) > 0) continue;
    const std::string_view nearest = std::ranges::min(
        known, {}, [&](std::string_view each) { return EditDistance(given, each); });
    throw At(value, Cat("there is no key '", given, "'; the nearest is '", nearest,
                        "', and the keys here are ", Join(known)));
  }
}

// Runs `read`, and adds the node's line number to any error that it throws.
template <typename Read>
auto OnLineOf(const toml::node& node, const Read& read) try {
  return read();
} catch (const Error& error) {
  throw At(node, error.what());
}

std::vector<int64_t> ShapeOf(const toml::node& node, std::string_view key) {
  if (node.is_string()) return OnLineOf(node, [&] { return ParseShape(node.as_string()->get()); });
  if (!node.is_array())
    throw At(node, Cat("the shape of '", key,
                       "' must be a list of sizes; put a name with dots in quotes"));
  std::vector<int64_t> shape;
  for (const toml::node& size : *node.as_array()) shape.push_back(SizeOf(size, key));
  return shape;
}

compiler::InputShapes ShapesOf(const toml::table& table) {
  compiler::InputShapes fixed;
  if (const toml::node* shapes = table.get("shapes")) {
    for (const auto& [key, value] : TableOf(*shapes, "shapes"))
      fixed.shapes[std::string(key.str())] = ShapeOf(value, key.str());
  }
  if (const toml::node* dims = table.get("dims")) {
    for (const auto& [key, value] : TableOf(*dims, "dims"))
      fixed.dimensions[std::string(key.str())] = SizeOf(value, key.str());
  }
  return fixed;
}

std::vector<std::string> TargetsOf(const toml::table& table, std::vector<std::string> otherwise) {
  const toml::node* list = table.get("targets");
  if (list == nullptr) return otherwise;
  if (!list->is_array() || list->as_array()->empty())
    throw At(*list, "'targets' must be a list such as [\"host\"]");
  std::vector<std::string> targets;
  for (const toml::node& target : *list->as_array()) {
    const std::string name = TextOf(target, "targets");
    targets.emplace_back(OnLineOf(target, [&] { return compiler::TargetNamed(name).name; }));
  }
  return targets;
}

// A key takes one path or pattern, or a list of them.
std::vector<PathPattern> PatternsOf(const toml::node& node, std::string_view key,
                                    const fs::path& folder) {
  if (!node.is_array()) return {{folder / ".", TextOf(node, key)}};
  std::vector<PathPattern> patterns;
  for (const toml::node& each : *node.as_array())
    patterns.push_back({folder / ".", TextOf(each, key)});
  return patterns;
}

Choices VariationsOf(const toml::table& table, const fs::path& folder, Choices choices) {
  if (const toml::node* given = table.get("weights"))
    choices.weights = PatternsOf(*given, "weights", folder);
  if (const toml::node* given = table.get("adapter"))
    choices.adapters = PatternsOf(*given, "adapter", folder);
  if (const toml::node* given = table.get("base_weights"))
    choices.base_weights = folder / TextOf(*given, "base_weights");
  if (const toml::node* given = table.get("adapter_rank")) {
    const int64_t rank = choices.adapter_rank.emplace(given->value_exact<int64_t>().value_or(0));
    if (rank < 1 || rank > kMaxAdapterRank)
      throw At(*given, Cat("'adapter_rank' must be a number from 1 to ", kMaxAdapterRank));
  }
  return choices;
}

Choices ChoicesOf(const toml::table& table, Choices choices) {
  if (const toml::node* level = table.get("level")) {
    const int64_t number = level->value_exact<int64_t>().value_or(-1);
    if (number < 0 || number > compiler::kHighestLevel)
      throw At(*level, Cat("'level' must be a number from 0 to ", compiler::kHighestLevel));
    choices.level = number;
  }
  for (const auto& [key, flag] :
       {std::pair("fuse", &choices.fuse), std::pair("winograd", &choices.winograd),
        std::pair("strassen", &choices.strassen), std::pair("universal", &choices.universal),
        std::pair("adapter_slots", &choices.adapter_slots)}) {
    const toml::node* given = table.get(key);
    if (given == nullptr) continue;
    *flag = given->value_exact<bool>();
    if (!*flag) throw At(*given, Cat("'", key, "' must be true or false, without quotes"));
  }
  if (const toml::node* schedule = table.get("schedule")) {
    const std::string source = schedule->value_or<std::string>("");
    if (source != "rules" && source != "none")
      throw At(*schedule, R"('schedule' must be "rules" or "none")");
    choices.schedule = source == "rules";
  }
  if (const toml::node* precision = table.get("precision")) {
    choices.precision =
        OnLineOf(*precision, [&] { return PrecisionNamed(precision->value_or<std::string>("")); });
  }
  for (const auto& [key, list] :
       {std::pair("outputs", &choices.outputs), std::pair("overridable", &choices.overridable),
        std::pair("state", &choices.states), std::pair("unused_weights", &choices.unused_weights),
        std::pair("frozen_weights", &choices.frozen_weights)}) {
    const toml::node* given = table.get(key);
    if (given == nullptr) continue;
    if (!given->is_array()) throw At(*given, Cat("'", key, "' must be a list of names"));
    std::vector<std::string>& names = list->emplace();
    for (const toml::node& name : *given->as_array()) names.push_back(TextOf(name, key));
  }
  return choices;
}

TestSettings::Range RangeOf(const toml::node& node, std::string_view key) {
  const toml::array* ends = node.as_array();
  const auto end = [&](size_t i) {
    return ends != nullptr && ends->size() == 2 ? (*ends)[i].value_or<double>(NAN) : NAN;
  };
  if (!(end(0) <= end(1) && std::isfinite(end(1) - end(0))))
    throw At(node, Cat("the range of '", key,
                       "' must be [lowest, highest]; put a name with dots in quotes"));
  return {end(0), end(1)};
}

TestSettings TestOf(const toml::table& table, TestSettings test) {
  test.own_names.clear();
  if (const toml::node* ranges = table.get("ranges")) {
    for (const auto& [key, value] : TableOf(*ranges, "ranges"))
      test.ranges[*test.own_names.emplace(key.str()).first] = RangeOf(value, key.str());
  }
  if (const toml::node* dims = table.get("test_dims")) {
    for (const auto& [key, value] : TableOf(*dims, "test_dims"))
      test.dimensions[*test.own_names.emplace(key.str()).first] = SizeOf(value, key.str());
  }
  if (const toml::node* tolerance = table.get("tolerance")) {
    const auto share = tolerance->value_or<double>(NAN);
    if (!std::isfinite(share) || share < 0)
      throw At(*tolerance, "'tolerance' must be a number such as 1e-3, without quotes");
    test.tolerance = share;
  }
  if (const toml::node* expected = table.get("expect_failure")) {
    if (!expected->is_boolean())
      throw At(*expected, "'expect_failure' must be true or false, without quotes");
    test.expect_failure = expected->value_or(false);
  }
  return test;
}

// Reads the settings that `[defaults]` and `[[model]]` both take.
ListedModel SettingsOf(const toml::table& table, std::vector<std::string_view> other_keys,
                       const ListedModel& defaults, const fs::path& folder) {
  other_keys.insert(
      other_keys.end(),
      {"targets",       "shapes",       "dims",           "level",          "fuse",
       "schedule",      "precision",    "outputs",        "overridable",    "state",
       "ranges",        "test_dims",    "tolerance",      "expect_failure", "universal",
       "weights",       "base_weights", "unused_weights", "frozen_weights", "adapter",
       "adapter_slots", "adapter_rank", "winograd",       "strassen"});
  RequireKnownKeys(table, other_keys);
  return {.targets = TargetsOf(table, defaults.targets),
          .shapes = ShapesOf(table),
          .shared_shapes = defaults.shapes,
          .choices = ChoicesOf(table, VariationsOf(table, folder, defaults.choices)),
          .test = TestOf(table, defaults.test)};
}

class Fleet {
 public:
  Fleet(const toml::table& file, fs::path folder) : folder_(std::move(folder)) {
    RequireKnownKeys(file, {"defaults", "model"});
    if (const toml::node* node = file.get("defaults"))
      defaults_ = SettingsOf(TableOf(*node, "defaults"), {}, {}, folder_);
    const toml::array* entries = file["model"].as_array();
    Require(entries != nullptr && !entries->empty(),
            "the file lists no models; each starts with a line [[model]]");
    for (const toml::node& entry : *entries) Add(TableOf(entry, "model"));
  }

  std::vector<ListedModel> TakeModels() {
    std::vector<ListedModel> models;
    for (auto& [model, matched] : entries_) {
      if (!matched || !named_.contains(Normal(model.path))) models.push_back(std::move(model));
    }
    return models;
  }

 private:
  static fs::path Normal(const fs::path& path) { return fs::absolute(path).lexically_normal(); }

  void Add(const toml::table& entry) {
    ListedModel model = SettingsOf(entry, {"path", "name", "test_data"}, defaults_, folder_);
    if (!entry.contains("path")) throw At(entry, "the model has no 'path'");
    const std::string path = TextOf(*entry.get("path"), "path");
    model.path = folder_ / path;
    std::error_code ignored;
    if (fs::is_directory(model.path, ignored))
      return AddMatches(entry, model, model.path, kAllModels);
    if (HasWildcard(path) && !fs::exists(model.path, ignored))
      return AddMatches(entry, model, folder_, path);
    model.name = ModelName(model.path, folder_);
    if (const toml::node* given = entry.get("name")) {
      model.name = TextOf(*given, "name");
      model.is_named = true;
      if (ModelName(folder_ / (model.name + ".onnx"), folder_) != model.name ||
          model.name.ends_with('/'))
        throw At(*given, "a name must be a plain relative path, without . or ..");
    }
    if (const toml::node* data = entry.get("test_data"))
      model.test.data = folder_ / TextOf(*data, "test_data");
    if (!entry.contains("weights") &&
        (!entry.contains("adapter") || model.choices.adapter_slots == true))
      named_.insert(Normal(model.path));
    entries_.emplace_back(std::move(model), false);
  }

  void AddMatches(const toml::table& entry, const ListedModel& settings, const fs::path& folder,
                  const std::string& pattern) {
    if (entry.contains("name"))
      throw At(*entry.get("name"),
               "a folder or a pattern takes no 'name'; its models are named by their paths");
    if (entry.contains("test_data"))
      throw At(
          *entry.get("test_data"),
          "a folder or a pattern takes no 'test_data'; put each model in a folder with its own");
    const toml::node& given = *entry.get("path");
    const std::vector<fs::path> paths =
        OnLineOf(given, [&] { return ModelsMatching(folder, pattern); });
    if (paths.empty())
      throw At(given, Cat("no .onnx or .onnxtxt file matches ", (folder / pattern).string()));
    if (entries_.size() + paths.size() > protocol::kMaxModelsPerBuild)
      throw At(given,
               Cat("the fleet is past the limit of ", protocol::kMaxModelsPerBuild, " models"));
    for (const fs::path& path : paths) {
      entries_
          .emplace_back(ListedModel{ModelName(path, folder_),
                                    path,
                                    settings.targets,
                                    {},
                                    Overlay(settings.shapes, settings.shared_shapes),
                                    settings.choices,
                                    settings.test},
                        true)
          .first.test.own_names.clear();
    }
  }

  fs::path folder_;
  ListedModel defaults_;
  // Each model, and whether a folder or a pattern found it.
  std::vector<std::pair<ListedModel, bool>> entries_;
  std::set<fs::path> named_;
};

}  // namespace

std::vector<ListedModel> ReadFleetFile(const fs::path& path) try {
  const MappedFile file(path);
  Require(file.bytes().size() <= kMaxFleetFileBytes, "the file is past the limit of ",
          kMaxFleetFileBytes >> 20, " MiB");
  return Fleet(toml::parse(file.bytes()), path.parent_path()).TakeModels();
} catch (const toml::parse_error& error) {
  throw InvalidInput(path.string(), ": line ", error.source().begin.line, ": ",
                     error.description());
} catch (const Error& error) {
  throw error.In(path.string());
}

}  // namespace kiln::client
