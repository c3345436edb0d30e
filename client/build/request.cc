#include "client/build/request.h"

#include <charconv>
#include <ranges>

#include "base/message.h"
#include "compiler/loop/target.h"
#include "protocol/schema/jobs.capnp.h"
#include "protocol/schema/wire.h"
#include "worker/jobs/identity.h"

namespace kiln::client {

using compiler::InputShapes;
using compiler::ModelFile;

Precision PrecisionNamed(std::string_view name) {
  if (name == "bf16") return Precision::kBf16;
  Require(name == "fp32" || name == "tf32", R"('precision' must be "fp32", "bf16" or "tf32")");
  return name == "tf32" ? Precision::kTf32 : Precision::kFp32;
}

CompileOptions Choices::Over(CompileOptions options) const {
  options.level = level.value_or(options.level);
  options.fuse = fuse.value_or(options.fuse);
  options.schedule = schedule.value_or(options.schedule);
  options.precision = precision.value_or(options.precision);
  options.winograd = winograd.value_or(options.winograd);
  options.strassen = strassen.value_or(options.strassen);
  options.outputs = outputs.value_or(options.outputs);
  options.overridable = overridable.value_or(options.overridable);
  options.states = states.value_or(options.states);
  return options;
}

void SharedNames::Note(const Request& request, const std::set<std::string>& inputs,
                       const std::set<std::string>& dimensions) {
  for (const auto& [name, shape] : request.shared_shapes.shapes)
    used_[name] |= inputs.contains(name);
  for (const auto& [name, size] : request.shared_shapes.dimensions)
    used_[name] |= dimensions.contains(name);
}

std::vector<std::string> SharedNames::Unused() const {
  std::vector<std::string> unused;
  for (const auto& [name, used] : used_) {
    if (!used) unused.push_back(name);
  }
  return unused;
}

std::vector<std::string> UnsupportedOperatorsOf(const ModelFile& model) {
  std::vector<std::string> ops;
  for (const auto& [op, nodes] : compiler::UnsupportedOperators(model.stripped()))
    ops.push_back(op);
  return ops;
}

std::string BuildOptions::CompilerOrOwn() const {
  return compiler.empty() ? worker::CompilerIdentity() : compiler;
}

void WriteSettings(const BuildOptions& options, size_t size, bool kept,
                   schema::BuildSettings::Builder out) {
  out.setCompiler(options.CompilerOrOwn());
  out.setAudit(options.audit);
  out.setTuning(options.tuning);
  if (!options.remote.empty()) out.setRemote(*Parsed<schema::RemoteCache>(options.remote));
  out.setPriority(options.priority);
  out.setSize(size);
  out.setKept(kept);
}

void WriteLabel(const Request& request, const std::vector<std::string>& unsupported_ops,
                schema::ModelLabel::Builder out) {
  out.setName(request.name);
  out.setTarget(request.target);
  out.setSource(request.source.string());
  out.setBundle(request.bundle.string());
  // The label lists only as many unsupported operators as fit. The model's error names them all.
  constexpr size_t kBytesAroundText = 16;
  size_t count = 0;
  for (size_t bytes = 0;
       count < unsupported_ops.size() &&
       (bytes += unsupported_ops[count].size() + kBytesAroundText) <= protocol::kMaxLabelBytes / 4;)
    ++count;
  Fill(out.initUnsupportedOps(count), unsupported_ops | std::views::take(count));
}

InputShapes Overlay(InputShapes over, InputShapes under) {
  over.shapes.merge(under.shapes);
  over.dimensions.merge(under.dimensions);
  return over;
}

InputShapes ShapesFor(const Request& request, const ModelFile& model) {
  InputShapes shared = request.shared_shapes;
  std::erase_if(shared.shapes,
                [&](const auto& entry) { return !model.input_names().contains(entry.first); });
  std::erase_if(shared.dimensions,
                [&](const auto& entry) { return !model.dimension_names().contains(entry.first); });
  return Overlay(request.shapes, shared);
}

std::vector<int64_t> ParseShape(const std::string& text) {
  std::vector<int64_t> shape;
  for (const auto part : std::views::split(text, 'x')) {
    const char* end = part.data() + part.size();
    const std::from_chars_result read = std::from_chars(part.data(), end, shape.emplace_back());
    Require(read.ec == std::errc() && read.ptr == end && shape.back() >= 0, "'", text,
            "' is not a shape such as 1x3x224x224");
  }
  return shape;
}

std::string PlanJobFor(const Request& request, const ModelFile& model) {
  return PlanJobFor(model.stripped(), ShapesFor(request, model), request.target, request.options);
}

std::string PlanJobFor(const std::string& stripped, const InputShapes& shapes,
                       const std::string& target, const CompileOptions& options) {
  Draft<schema::PlanJob> job;
  job->setModel(AsData(stripped));
  auto shape_list = job->initShapes(shapes.shapes.size());
  for (uint32_t i = 0; const auto& [name, shape] : shapes.shapes) {
    shape_list[i].setName(name);
    Fill(shape_list[i++].initDimensions(shape.size()), shape);
  }
  auto dimensions = job->initDimensions(shapes.dimensions.size());
  for (uint32_t i = 0; const auto& [name, value] : shapes.dimensions) {
    dimensions[i].setName(name);
    dimensions[i++].setValue(value);
  }
  job->setLevel(options.level);
  job->setFuse(options.fuse);
  job->setBfloat16(options.precision == Precision::kBf16);
  job->setWinograd(options.winograd && !compiler::TargetNamed(target).is_gpu());
  job->setStrassen(options.strassen && !compiler::TargetNamed(target).is_gpu());
  auto kernel = job->initKernelOptions();
  kernel.setTarget(target);
  kernel.setSchedule(options.schedule ? schema::KernelOptions::Schedule::RULES
                                      : schema::KernelOptions::Schedule::NONE);
  kernel.setListings(options.listings);
  kernel.setTf32(options.precision == Precision::kTf32 && compiler::TargetNamed(target).is_gpu());
  if (const Diagnostics& wanted = options.diagnostics; wanted != Diagnostics()) {
    auto out = job->initDiagnostics();
    out.setPrintBefore(wanted.print_before);
    out.setPrintAfter(wanted.print_after);
    out.setPrintChanged(wanted.print_changed);
    Fill(out.initPassFilter(wanted.pass_filter.size()), wanted.pass_filter);
    out.setTiming(wanted.timing);
    out.setStatistics(wanted.statistics);
  }
  return job.Bytes();
}

}  // namespace kiln::client
