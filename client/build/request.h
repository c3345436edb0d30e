#pragma once

// Describes what to compile, and turns that into the messages that a farm takes.

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/report/test_settings.h"
#include "compiler/onnx/import.h"
#include "compiler/onnx/model_file.h"
#include "compiler/passes/pass_manager.h"
#include "protocol/schema/farm.capnp.h"

namespace kiln::client {

// What the pass manager prints while a model is planned.
struct Diagnostics {
  bool print_before = false;
  bool print_after = false;
  bool print_changed = false;
  std::vector<std::string> pass_filter;
  bool timing = false;
  bool statistics = false;
  friend bool operator==(const Diagnostics&, const Diagnostics&) = default;
};

// The precision of the operands of products. kTf32 has an effect only on a GPU.
enum class Precision : uint8_t { kFp32, kBf16, kTf32 };
// Parses "fp32", "bf16" or "tf32". For any other name, it throws an invalid-input error that lists
// these.
Precision PrecisionNamed(std::string_view name);

struct CompileOptions {
  int level = compiler::kHighestLevel;
  bool fuse = true;
  bool schedule = true;
  Precision precision = Precision::kFp32;
  bool winograd = false;  // This and the next have an effect only on a CPU.
  bool strassen = false;
  bool listings = false;
  std::vector<std::string> outputs;  // The values to compute. Empty means the model's own outputs.
  std::vector<std::string> overridable;  // The initializers that become optional inputs.
  std::vector<std::string> states;       // Each is "auto" or "IN=OUT".
  Diagnostics diagnostics;
};

inline constexpr int64_t kMaxAdapterRank = 1024;

// How a bundle's weights differ from those in its model's file. Empty paths mean none.
struct Variation {
  std::filesystem::path weights;       // A checkpoint.
  std::filesystem::path adapter;       // An adapter to merge.
  std::filesystem::path base_weights;  // This and the rest are as in compiler::BaseSettings.
  std::vector<std::string> unused;
  std::vector<std::string> frozen;
  std::vector<std::filesystem::path> slots_for;
  int64_t slot_rank = 0;

  bool changes_weights() const { return !weights.empty() || !adapter.empty(); }
  bool is_plain() const { return !changes_weights() && slots_for.empty(); }
};

// A path that may be a pattern, and the folder that it starts from.
struct PathPattern {
  std::filesystem::path folder;
  std::string pattern;
  friend bool operator==(const PathPattern&, const PathPattern&) = default;
};

// The options that a fleet file or the command line states. Those that it does not state are unset.
struct Choices {
  std::optional<int> level;
  std::optional<bool> fuse;
  std::optional<bool> schedule;
  std::optional<Precision> precision;
  std::optional<bool> winograd;
  std::optional<bool> strassen;
  std::optional<std::vector<std::string>> outputs;
  std::optional<std::vector<std::string>> overridable;
  std::optional<std::vector<std::string>> states;

  // These decide which bundles there are.
  std::optional<bool> universal;
  std::optional<std::vector<PathPattern>> weights;
  std::optional<std::vector<PathPattern>> adapters;
  std::optional<std::filesystem::path> base_weights;
  std::optional<std::vector<std::string>> unused_weights;
  std::optional<std::vector<std::string>> frozen_weights;
  std::optional<bool> adapter_slots;
  std::optional<int64_t> adapter_rank;

  // Returns `options` with the stated choices applied.
  CompileOptions Over(CompileOptions options) const;
  friend bool operator==(const Choices&, const Choices&) = default;
};

// The settings that apply to all the requests of a build.
struct BuildOptions {
  std::string compiler;  // The identity that its workers must have. Empty means this Kiln's.
  schema::Priority priority = schema::Priority::NORMAL;
  double audit = 0;    // The fraction of the cache hits to compile again.
  std::string remote;  // A serialised schema::RemoteCache, or empty for none.
  std::string tuning;  // The digest of a set of records, kNoTuning, or empty for the latest.
  std::filesystem::path shared_weights;  // The folder for the weights, or empty for whole bundles.
  // Whether a bundle is taken as up to date, unread, if the times of its files are as they were.
  bool trust_mtime = false;
  // Without this, the results of whole bundles have no `bundle_digest`, and come sooner.
  bool hashes_bundles = true;

  std::string CompilerOrOwn() const;
};

// One model to compile for one target. Requests with the same `bundle` make a universal one.
struct Request {
  std::string name;  // The model's name, which is a relative path without an extension.
  std::filesystem::path source;
  std::string target;  // A resolved target name, never `host`.
  compiler::InputShapes shapes;
  // Shapes that were given for several models. Each model takes only the names that it has.
  compiler::InputShapes shared_shapes;
  CompileOptions options;
  std::filesystem::path bundle;
  std::filesystem::path dump;  // A folder for the listings, or empty.
  TestSettings test;
  std::string part;  // If set, this compiler::ModelPart of the source is compiled in its place.
  Variation variation;
};

// Returns the shapes of `over`, together with those of `under` that it does not name.
compiler::InputShapes Overlay(compiler::InputShapes over, compiler::InputShapes under);

// Returns the request's own shapes, together with those of its shared ones that the model has.
compiler::InputShapes ShapesFor(const Request& request, const compiler::ModelFile& model);

// Finds the shared shapes and dimensions that no model has, which are likely to be misspelt.
class SharedNames {
 public:
  void Note(const Request& request, const std::set<std::string>& inputs,
            const std::set<std::string>& dimensions);
  void Note(const Request& request, const compiler::ModelFile& model) {
    Note(request, model.input_names(), model.dimension_names());
  }
  std::vector<std::string> Unused() const;

 private:
  std::map<std::string, bool> used_;
};

std::vector<std::string> UnsupportedOperatorsOf(const compiler::ModelFile& model);

void WriteSettings(const BuildOptions& options, size_t size, bool kept,
                   schema::BuildSettings::Builder out);
void WriteLabel(const Request& request, const std::vector<std::string>& unsupported_ops,
                schema::ModelLabel::Builder out);

// Parses a shape such as 1x3x224x224. Empty text is the shape of a scalar. Throws an invalid-input
// error if the text is malformed.
std::vector<int64_t> ParseShape(const std::string& text);

// Both return a PlanJob in canonical form, so that its digest can serve as a key.
std::string PlanJobFor(const Request& request, const compiler::ModelFile& model);
std::string PlanJobFor(const std::string& stripped, const compiler::InputShapes& shapes,
                       const std::string& target, const CompileOptions& options);

}  // namespace kiln::client
