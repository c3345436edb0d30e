#include "tools/client/fleet_file.h"

#include <toml++/toml.h>

#include <algorithm>

#include "compiler/loop/target.h"
#include "protocol/error.h"
#include "protocol/mapped_file.h"
#include "tools/client/request.h"

namespace kiln {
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

void RequireKnownKeys(const toml::table& table, const std::vector<std::string_view>& known) {
  for (const auto& [key, value] : table) {
    if (std::ranges::count(known, key.str()) == 0)
      throw At(value, Cat("there is no key '", key.str(), "'; the keys here are ", Join(known)));
  }
}

// Runs `read`, and gives its error the node's line.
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

InputShapes ShapesOf(const toml::table& table) {
  InputShapes fixed;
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
    targets.emplace_back(OnLineOf(target, [&] { return TargetNamed(name).name; }));
  }
  return targets;
}

ListedModel ModelOf(const toml::table& entry, const ListedModel& defaults, const fs::path& folder) {
  RequireKnownKeys(entry, {"path", "name", "targets", "shapes", "dims"});
  if (!entry.contains("path")) throw At(entry, "the model has no 'path'");
  const fs::path path = folder / TextOf(*entry.get("path"), "path");
  std::string name = ModelName(path, folder);
  if (const toml::node* given = entry.get("name")) {
    name = TextOf(*given, "name");
    if (ModelName(folder / (name + ".onnx"), folder) != name || name.ends_with('/'))
      throw At(*given, "a name must be a plain relative path, without . or ..");
  }
  return {name, path, TargetsOf(entry, defaults.targets), ShapesOf(entry), defaults.shapes};
}

std::vector<ListedModel> ModelsOf(const toml::table& fleet, const fs::path& folder) {
  RequireKnownKeys(fleet, {"defaults", "model"});
  ListedModel defaults;
  if (const toml::node* node = fleet.get("defaults")) {
    const toml::table& table = TableOf(*node, "defaults");
    RequireKnownKeys(table, {"targets", "shapes", "dims"});
    defaults = {.targets = TargetsOf(table, {}), .shapes = ShapesOf(table)};
  }
  const toml::array* entries = fleet["model"].as_array();
  Require(entries != nullptr && !entries->empty(),
          "the file lists no models; each starts with a line [[model]]");
  std::vector<ListedModel> models;
  for (const toml::node& entry : *entries)
    models.push_back(ModelOf(TableOf(entry, "model"), defaults, folder));
  return models;
}

}  // namespace

std::string ModelName(const fs::path& path, const fs::path& folder) {
  fs::path name;
  for (const fs::path& part : fs::absolute(path).lexically_normal().lexically_relative(
           fs::absolute(folder / ".").lexically_normal())) {
    if (part != "..") name /= part;
  }
  return name.replace_extension().string();
}

std::vector<ListedModel> ReadFleetFile(const fs::path& path) try {
  const MappedFile file(path);
  Require(file.bytes().size() <= kMaxFleetFileBytes, "the file is past the limit of ",
          kMaxFleetFileBytes >> 20, " MiB");
  return ModelsOf(toml::parse(file.bytes()), path.parent_path());
} catch (const toml::parse_error& error) {
  throw InvalidInput(path.string(), ": line ", error.source().begin.line, ": ",
                     error.description());
} catch (const Error& error) {
  throw error.In(path.string());
}

}  // namespace kiln
