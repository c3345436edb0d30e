#include "client/build/context_models.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "base/temporary_folder.h"
#include "client/build/compile.h"
#include "compiler/ir/scanner.h"
#include "compiler/loop/target.h"
#include "compiler/partition/context_model.h"

namespace kiln::client {
namespace {

namespace fs = std::filesystem;

// Passes on all but the results of single parts.
class PartObserver : public BuildObserver {
 public:
  explicit PartObserver(BuildObserver& outer) : outer_(outer) {}

  void Progressed(double fraction, size_t finished, size_t parts) override {
    outer_.Progressed(fraction, finished, parts);
  }
  void Obstructed(const std::string& cause) override { outer_.Obstructed(cause); }
  void Warned(const std::string& warning) override { outer_.Warned(warning); }
  void Logged(const ModelResult& part, const std::string& diagnostics) override {
    outer_.Logged(part, diagnostics);
  }

 private:
  BuildObserver& outer_;
};

compiler::Partition PartitionFor(const Request& request) {
  Require(request.options.states.empty() && request.options.overridable.empty(),
          "a model for ONNX Runtime can have neither --state nor --overridable");
  std::error_code missing;
  Require(!fs::equivalent(request.source, request.bundle, missing),
          "the output would replace the model itself");
  const compiler::Target& target = compiler::TargetNamed(request.target);
  const bool is_x86 = target.architecture == compiler::Target::Architecture::kX86;
  return compiler::PartitionModel(request.source,
                                  {request.options.outputs, request.shapes, request.shared_shapes,
                                   !target.is_gpu(), is_x86 && !target.has_byte_dot});
}

// A model that is taken whole gets the same bundle as in the other format.
Request RequestForPart(Request request, const compiler::Partition& partition, size_t index) {
  if (partition.is_whole) return request;
  request.part = partition.parts[index].model;
  request.shapes = request.shared_shapes = {};
  if (!request.dump.empty()) request.dump /= Cat("part", index);
  return request;
}

void AddFigures(const ModelResult& part, ModelResult& model) {
  model.compiler = part.compiler;
  model.options = part.options;
  model.tuning_available = part.tuning_available;
  if (part.tuning != protocol::kNoTuning) model.tuning = part.tuning;
  model.groups += part.groups;
  model.code_bytes += part.code_bytes;
  model.weight_bytes += part.weight_bytes;
  model.planned_memory_bytes += part.planned_memory_bytes;
  model.compile_seconds += part.compile_seconds;
  model.kernels.insert(model.kernels.end(), part.kernels.begin(), part.kernels.end());
}

// Moves the parts' bundles into place, and writes the model. It throws the error of a part that
// failed for any reason but a refusal.
void FinishContextModel(const Request& request, compiler::Partition partition,
                        std::span<const ModelResult> parts, ModelResult& model) {
  for (const ModelResult& part : parts) {
    if (!part.error || part.error->kind() == ErrorKind::kUnsupported) continue;
    model.error = part.error;
    if (part.reproducer.empty()) return;
    model.reproducer = fs::path(request.bundle).replace_extension(".repro");
    return fs::rename(part.reproducer, model.reproducer);
  }
  ContextResult context{request.bundle, partition.nodes};
  std::vector<fs::path> bundles;
  std::vector<compiler::GraphPart> planned = std::exchange(partition.parts, {});
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].error) {
      context.left.push_back({"the part that computes " + compiler::Quote(planned[i].outputs.at(0)),
                              parts[i].error->what()});
      continue;
    }
    const Digest digest = Digest::FromText(parts[i].bundle_digest).value();
    fs::rename(parts[i].bundle,
               bundles.emplace_back(compiler::CompanionPath(request.bundle, digest)));
    context.parts.push_back({bundles.back(), parts[i].bundle_digest, planned[i].nodes});
    partition.parts.push_back(std::move(planned[i]));
    AddFigures(parts[i], model);
  }
  for (const auto& [node, left] : partition.left)
    context.left.push_back({left.origin, left.reason});
  compiler::WriteContextModel(partition, bundles, request.target, request.bundle);
  if (partition.is_whole && bundles.size() == 1) {
    model.bundle = bundles[0];
    model.bundle_digest = parts[0].bundle_digest;
    model.source_digest = parts[0].source_digest;
  }
  model.context = std::move(context);
}

}  // namespace

Report CompileContextModels(const std::vector<Request>& requests, const BuildOptions& options,
                            Farm& farm, BuildObserver& observer) {
  std::vector<ModelResult> models;
  std::vector<compiler::Partition> partitions(requests.size());
  std::vector<Request> parts;
  // A bundle's name depends on its digest, so it is first written into a folder beside its place.
  std::map<fs::path, TemporaryFolder> folders;
  SharedNames shared_names;
  const auto attempt = [&](size_t index, const std::function<void()>& work) {
    try {
      work();
    } catch (...) {
      models[index].error = CurrentError().In(models[index].source);
    }
  };
  for (size_t i = 0; i < requests.size(); ++i) {
    const Request& request = requests[i];
    models.push_back(ResultFor(request));
    farm.CheckIn();
    attempt(i, [&] {
      const fs::path parent = fs::absolute(request.bundle).parent_path();
      const fs::path folder = folders.try_emplace(parent, parent).first->second.path();
      const compiler::Partition& partition = partitions[i] = PartitionFor(request);
      shared_names.Note(request, partition.input_names, partition.dimension_names);
      for (size_t part = 0; part < partition.parts.size(); ++part) {
        parts.push_back(RequestForPart(request, partition, part));
        parts.back().bundle = folder / Cat(parts.size(), ".kiln");
      }
    });
  }
  PartObserver part_observer(observer);
  Report report = parts.empty() ? Report() : CompileAll(parts, options, farm, part_observer);
  std::span<const ModelResult> results = report.models;
  for (size_t i = 0; i < requests.size(); ++i) {
    const std::span<const ModelResult> own = results.first(partitions[i].parts.size());
    results = results.subspan(own.size());
    if (!models[i].error)
      attempt(i,
              [&] { FinishContextModel(requests[i], std::move(partitions[i]), own, models[i]); });
    observer.Finished(models[i]);
  }
  report.models = std::move(models);
  report.unused_names = shared_names.Unused();
  return report;
}

}  // namespace kiln::client
