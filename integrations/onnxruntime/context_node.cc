#include "integrations/onnxruntime/context_node.h"

#include <algorithm>
#include <climits>
#include <format>
#include <fstream>
#include <random>
#include <vector>

#include "kiln/tensor.h"

namespace kiln::integrations {
namespace {

namespace fs = std::filesystem;

constexpr const char* kContextVersion = "1";
constexpr size_t kDigitsInName = 16;

template <typename T>
T AttributeOr(const Ort::ConstNode& node, const std::string& name, T value) {
  Ort::ConstOpAttr attribute;
  if (node.GetAttributeByName(name, attribute).IsOK() && attribute)
    Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

std::string TextOf(const Ort::ConstNode& node, const std::string& name) {
  return AttributeOr(node, name, std::string());
}

std::string ContentsOf(const fs::path& path) {
  if (fs::file_size(path) > INT_MAX)
    throw Error("a bundle of more than 2 GB cannot be embedded; set ep.context_embed_mode to 0");
  std::string bytes(fs::file_size(path), '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes)))
    throw Error("cannot read " + path.string());
  return bytes;
}

// Another process may be running the file at `to`, so it is replaced and not overwritten.
void CopyIntoPlace(const fs::path& from, const fs::path& to) {
  const fs::path hidden = to.parent_path() / std::format(".kiln-{:x}", std::random_device()());
  try {
    fs::copy_file(from, hidden);
    fs::rename(hidden, to);
  } catch (const fs::filesystem_error& error) {
    std::error_code ignored;
    fs::remove(hidden, ignored);
    throw Error(std::format("cannot write {}: {}", to.string(), error.code().message()));
  }
}

}  // namespace

bool IsContextNode(const Ort::ConstNode& node) {
  return node.GetOperatorType() == "EPContext" && TextOf(node, "source") == kProviderName;
}

Bundle OpenContextNode(const Ort::ConstNode& node, const fs::path& model, const Options& options) {
  if (const std::string version = TextOf(node, "ep_sdk_version"); version != kContextVersion)
    throw Error(std::format("it is of version '{}', which needs a newer Kiln", version));
  const char* trusted = options.trusted ? options.trusted->c_str() : nullptr;
  const std::string context = TextOf(node, "ep_cache_context");
  if (AttributeOr<int64_t>(node, "embed_mode", 1) != 0) return OpenBundleIn(context, trusted);
  const fs::path relative = context;
  if (relative.is_absolute() || std::ranges::count(relative, "..") > 0)
    throw Error(std::format("its bundle '{}' is outside the model's folder", context));
  const fs::path& beside = model.empty() ? options.context_path : model;
  if (beside.empty())
    throw Error(
        "its bundle is a file beside the model, so set ep.context_file_path to the model's");
  return OpenBundle(beside.parent_path() / relative, 0, trusted);
}

Ort::Node MakeContextNode(const std::string& name, const CompiledPart& part, const Bundle& bundle,
                          const fs::path& model, const Options& options) {
  fs::path file = options.context_path;
  if (file.empty() && !model.empty())
    file = fs::path(model).replace_extension().concat("_ctx.onnx");
  const int64_t embeds = options.embeds_context || file.empty() ? 1 : 0;
  if (embeds == 0) {
    file.replace_extension(std::format(".{}.kiln", part.digest.substr(0, kDigitsInName)));
    CopyIntoPlace(part.bundle, file);
  }
  std::vector<Ort::OpAttr> attributes;
  const auto set = [&](const char* key, const std::string& text) {
    attributes.emplace_back(key, text.data(), static_cast<int>(text.size()), ORT_OP_ATTR_STRING);
  };
  set("source", kProviderName);
  set("ep_sdk_version", kContextVersion);
  set("hardware_architecture", kiln_bundle_target(bundle.get()));
  set("ep_cache_context", embeds == 0 ? file.filename().string() : ContentsOf(part.bundle));
  attributes.emplace_back("embed_mode", &embeds, 1, ORT_OP_ATTR_INT);
  const PortNames names = PortNamesOf(bundle);
  return {"EPContext", "com.microsoft", name, names.inputs, names.outputs, attributes};
}

}  // namespace kiln::integrations
