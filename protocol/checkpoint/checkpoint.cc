#include "protocol/checkpoint/checkpoint.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <regex>
#include <set>

#include "protocol/checkpoint/json_text.h"

namespace kiln::protocol {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".safetensors";
constexpr std::string_view kIndexExtension = ".safetensors.index.json";

// A file that is named as in model-00001-of-00002.safetensors.
struct Shard {
  std::string stem;
  size_t digits;
  std::string count;

  std::string Name(int64_t number) const {
    const std::string text = std::to_string(number);
    return Cat(stem, "-", std::string(digits - std::min(digits, text.size()), '0'), text, "-of-",
               count, kExtension);
  }
};

std::optional<Shard> ShardOf(const fs::path& path) {
  static const std::regex form(R"((.{1,255})-(\d{1,9})-of-(\d{1,9})\.safetensors)");
  const std::string name = path.filename();
  std::smatch parts;
  if (name.find("-of-") == std::string::npos || !std::regex_match(name, parts, form))
    return std::nullopt;
  return Shard{parts[1], parts.str(2).size(), parts[3]};
}

fs::path MainFileIn(const fs::path& folder) {
  std::set<fs::path> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && name.ends_with(kExtension)) found.insert(MainFileOf(entry));
  }
  Require(!error, folder.string(), ": ", error.message());
  Require(!found.empty(), folder.string(), ": the folder has no .safetensors file");
  Require(found.size() == 1, folder.string(), ": the folder has ", found.size(),
          " checkpoints; name one, or give a pattern for all");
  return *found.begin();
}

ElementType TypeNamed(const std::string& name) {
  using enum ElementType;
  static const std::map<std::string, ElementType> types = {
      {"F64", kFloat64}, {"F32", kFloat32}, {"F16", kFloat16}, {"BF16", kBFloat16},
      {"I64", kInt64},   {"I32", kInt32},   {"I16", kInt16},   {"I8", kInt8},
      {"U64", kUint64},  {"U32", kUint32},  {"U16", kUint16},  {"U8", kUint8},
      {"BOOL", kBool}};
  if (!types.contains(name)) throw Unsupported("the type ", name, " is not supported");
  return types.at(name);
}

StoredTensor TensorOf(const nlohmann::json& entry, std::string_view data) {
  StoredTensor tensor{TypeNamed(entry.at("dtype")), entry.at("shape")};
  const auto [start, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
  Require(start <= end && end <= data.size(), "the file is truncated");
  uint64_t bytes = BytesOf(tensor.type);
  for (const int64_t size : tensor.shape)
    Require(size >= 0 && !__builtin_mul_overflow(bytes, size, &bytes), "its shape is not valid");
  Require(bytes == end - start, "its shape takes ", bytes, " bytes, and it has ", end - start);
  tensor.bytes = data.substr(start, bytes);
  return tensor;
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& path) {
  const fs::path main = MainFileOf(path);
  if (main.string().ends_with(".json")) {
    ReadIndex(main);
  } else if (const std::optional<Shard> shard = ShardOf(main)) {
    for (int64_t number = 1; number <= std::max(1, std::stoi(shard->count)); ++number)
      ReadFile(main.parent_path() / shard->Name(number));
  } else {
    ReadFile(main);
  }
}

void Checkpoint::ReadIndex(const fs::path& path) try {
  const auto places = ReadJsonObject(files_.emplace_back(path).bytes(), [](const auto& json) {
    return json.at("weight_map").template get<std::map<std::string, std::string>>();
  });
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : places) {
    Require(shard.find('/') == std::string::npos, "the shard '", shard, "' is not beside it");
    if (shards.insert(shard).second) ReadFile(path.parent_path() / shard);
    Require(tensors_.contains(tensor), "the shard '", shard, "' lacks the tensor '", tensor, "'");
  }
} catch (const Error& error) {
  throw error.In(path.string());
}

void Checkpoint::ReadFile(const fs::path& path) try {
  const MappedFile& file = files_.emplace_back(path);
  const std::string_view bytes = file.bytes();
  Require(!bytes.starts_with("version https://git-lfs"),
          "the file is a Git LFS pointer; run git lfs pull");
  uint64_t size = 0;
  Require(bytes.size() > sizeof(size) && bytes[sizeof(size)] == '{',
          "the file is not in the safetensors format");
  std::memcpy(&size, bytes.data(), sizeof(size));
  const std::string_view rest = bytes.substr(sizeof(size));
  Require(size <= rest.size(), "the file is truncated");
  ReadJsonObject(rest.substr(0, size), [&](const nlohmann::json& header) {
    for (const auto& [name, entry] : header.items()) try {
        if (name == "__metadata__") continue;
        StoredTensor tensor = TensorOf(entry, rest.substr(size));
        tensor.file = &file;
        Require(tensors_.emplace(name, std::move(tensor)).second, "another shard has it too");
      } catch (const Error& error) {
        throw error.In(Cat("tensor '", name, "'"));
      }
  });
} catch (const Error& error) {
  throw error.In(path.string());
}

fs::path MainFileOf(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return MainFileIn(path);
  const std::optional<Shard> shard = ShardOf(path);
  if (!shard) return path;
  const fs::path index = path.parent_path() / Cat(shard->stem, kIndexExtension);
  return fs::exists(index, ignored) ? index : path.parent_path() / shard->Name(1);
}

std::string StemOfCheckpoint(const fs::path& main_file) {
  if (const std::optional<Shard> shard = ShardOf(main_file)) return shard->stem;
  const std::string name = main_file.filename();
  if (name.ends_with(kIndexExtension)) return name.substr(0, name.size() - kIndexExtension.size());
  return main_file.stem();
}

bool MatchesTensor(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return fnmatch(Cat("*.", pattern, ".*").c_str(), Cat(".", name, ".").c_str(), 0) == 0;
  });
}

}  // namespace kiln::protocol
