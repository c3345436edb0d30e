#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/onnx/import.h"
#include "compiler/onnx/model_file.h"
#include "compiler/passes/pass_manager.h"
#include "protocol/farm.capnp.h"
#include "tools/client/test_settings.h"

namespace kiln {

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

// Of products. Only a GPU takes notice of tf32.
enum class Precision : uint8_t { kFp32, kBf16, kTf32 };
// Throws an invalid-input error that lists the names.
Precision PrecisionNamed(std::string_view name);

struct CompileOptions {
  int level = kHighestLevel;
  bool fuse = true;
  bool schedule = true;
  Precision precision = Precision::kFp32;
  bool listings = false;
  std::vector<std::string> outputs;  // The values to compute. Empty means the model's own outputs.
  Diagnostics diagnostics;
};

// The options that a fleet file or the command line states.
struct Choices {
  std::optional<int> level;
  std::optional<bool> fuse;
  std::optional<bool> schedule;
  std::optional<Precision> precision;
  std::optional<std::vector<std::string>> outputs;

  CompileOptions Over(CompileOptions options) const;
  friend bool operator==(const Choices&, const Choices&) = default;
};

// What holds for all the requests of a build.
struct BuildOptions {
  std::string compiler;  // The identity that its workers must have. Empty means this Kiln's.
  schema::Priority priority = schema::Priority::NORMAL;
  double audit = 0;    // The share of the cache hits to compile again.
  std::string remote;  // A schema::RemoteCache, or empty.
  std::string tuning;  // The digest of a set of records, kNoTuning, or empty for the latest.

  std::string CompilerOrOwn() const;
};

// One bundle to make.
struct Request {
  std::string name;  // Of the model: a relative path without an extension.
  std::filesystem::path source;
  std::string target;  // Never `host`.
  InputShapes shapes;
  // Meant for several models, so each takes only the names that it has.
  InputShapes shared_shapes;
  CompileOptions options;
  std::filesystem::path bundle;
  std::filesystem::path dump;  // A folder for the listings, or empty.
  TestSettings test;
};

// The shapes of `over`, and those of `under` that it does not name.
InputShapes Overlay(InputShapes over, InputShapes under);

// The request's own shapes, and those of its shared ones that the model has.
InputShapes ShapesFor(const Request& request, const ModelFile& model);

// Finds the shared shapes and dimensions that no model has, which are likely to be misspelt.
class SharedNames {
 public:
  void Note(const Request& request, const ModelFile& model);
  std::vector<std::string> Unused() const;

 private:
  std::map<std::string, bool> used_;
};

std::vector<std::string> UnsupportedOperatorsOf(const ModelFile& model);

void WriteSettings(const BuildOptions& options, size_t size, bool kept,
                   schema::BuildSettings::Builder out);
void WriteLabel(const Request& request, const std::vector<std::string>& unsupported_ops,
                schema::ModelLabel::Builder out);

// Reads 1x3x224x224. Empty text is the shape of a scalar. Throws an invalid-input error.
std::vector<int64_t> ParseShape(const std::string& text);

// A canonical PlanJob.
std::string PlanJobFor(const Request& request, const ModelFile& model);
std::string PlanJobFor(const std::string& stripped, const InputShapes& shapes,
                       const std::string& target, const CompileOptions& options);

}  // namespace kiln
