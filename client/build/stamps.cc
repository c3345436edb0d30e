#include "client/build/stamps.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "artifacts/bundle/sharing_bundle.h"
#include "base/atomic_file.h"
#include "base/checksum.h"
#include "client/report/report_file.h"
#include "protocol/bundle/sections.h"

namespace kiln::client {
namespace {

namespace fs = std::filesystem;

constexpr int kStampVersion = 1;
// A stamp starts with a checksum of the rest, in decimal and on a line of its own.
std::string ChecksumLine(std::string_view rest) { return Cat(ChecksumOf(rest), "\n"); }

fs::path StampPathOf(const fs::path& bundle) {
  return bundle.parent_path() / ".kiln-stamps" / bundle.filename().concat(".stamp");
}

std::string Absolute(const fs::path& path) { return path.empty() ? "" : fs::absolute(path); }

// What these ask for happens only while a model is compiled.
bool NeedsCompiling(const Request* request) {
  return request->options.listings || request->options.diagnostics != Diagnostics();
}

}  // namespace

Stamps::Stamps(const BuildOptions& options, const std::string& tuning)
    : shared_weights_(Absolute(options.shared_weights)),
      settings_(Cat(kStampVersion, " ", options.CompilerOrOwn(), " ",
                    BuildOptions().CompilerOrOwn(), " ", tuning, " ", shared_weights_)) {}

// The job without its model holds the target, the shapes and the options.
std::string Stamps::FingerprintOf(const std::vector<const Request*>& requests) const {
  Hasher hasher;
  const auto add = [&](const std::vector<std::string>& texts) {
    hasher.Add(Cat(texts.size(), ":"));
    for (const std::string& text : texts) hasher.Add(Cat(text.size(), ":", text));
  };
  for (const Request* request : requests) {
    const CompileOptions& options = request->options;
    const Variation& variation = request->variation;
    add({settings_, request->name, Absolute(request->bundle), Absolute(request->source),
         PlanJobFor("", request->shapes, request->target, options),
         PlanJobFor("", request->shared_shapes, request->target, options),
         Absolute(variation.weights), Absolute(variation.adapter), Absolute(variation.base_weights),
         Cat(variation.slot_rank)});
    for (const auto* names : {&options.outputs, &options.overridable, &options.states,
                              &variation.unused, &variation.frozen})
      add(*names);
    for (const fs::path& adapter : variation.slots_for) add({Absolute(adapter)});
  }
  return hasher.Finish().Hex();
}

std::optional<EarlierBuild> Stamps::Check(const std::vector<const Request*>& requests) try {
  const fs::path path = StampPathOf(requests[0]->bundle);
  if (std::ranges::any_of(requests, NeedsCompiling) || !fs::exists(path)) return std::nullopt;
  const MappedFile file(path);
  const std::string_view rest = file.bytes().substr(file.bytes().find('\n') + 1);
  if (!file.bytes().starts_with(ChecksumLine(rest))) return std::nullopt;
  const nlohmann::json stamp = nlohmann::json::from_cbor(rest);
  if (stamp.at("fingerprint") != FingerprintOf(requests)) return std::nullopt;
  for (const auto& [name, then] : stamp.at("files").items()) {
    const auto [now, is_new] = seen_.try_emplace(name);
    if (is_new) now->second = StampOfFile(name);
    if (then != now->second) return std::nullopt;
  }
  EarlierBuild earlier{{}, stamp.at("inputs"), stamp.at("dimensions")};
  for (const auto& result : stamp.at("results")) earlier.results.push_back(ModelOfJson(result, {}));
  return earlier;
} catch (const std::exception&) {
  return std::nullopt;
}

void Stamps::Write(const std::vector<const Request*>& requests, const compiler::ModelFile& model,
                   const std::vector<const ModelResult*>& results) {
  const fs::path& bundle = requests[0]->bundle;
  if (std::ranges::any_of(requests, NeedsCompiling) || !fs::is_regular_file(bundle)) return;
  std::map<std::string, uint64_t> files = {{Absolute(bundle), StampOfFile(bundle)}};
  for (const auto& [path, file] : model.Files()) {
    const std::optional<uint64_t> lasting = file->LastingStamp();
    if (!lasting) return;
    files[Absolute(path)] = *lasting;
  }
  if (!shared_weights_.empty()) {
    for (const Digest& digest : artifacts::SharedWeightsOf(MappedFile(bundle).bytes())) {
      const fs::path weight = shared_weights_ / protocol::WeightFileName(digest.view());
      files[weight] = StampOfFile(weight);
    }
  }
  nlohmann::json stamp = {{"fingerprint", FingerprintOf(requests)},
                          {"files", files},
                          {"inputs", model.input_names()},
                          {"dimensions", model.dimension_names()}};
  for (const ModelResult* result : results)
    stamp["results"].emplace_back(JsonOfModel(*result, fs::absolute(bundle).parent_path()));
  std::string rest;
  nlohmann::json::to_cbor(stamp, rest);
  WriteFile(StampPathOf(bundle), ChecksumLine(rest) + rest);
}

}  // namespace kiln::client
