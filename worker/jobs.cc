#include "worker/jobs.h"

#include <algorithm>
#include <sstream>

#include "artifacts/keys.h"
#include "artifacts/link.h"
#include "compiler/launch/launch_plan.h"
#include "compiler/loop/lower.h"
#include "compiler/onnx/import.h"
#include "compiler/passes/instruments.h"
#include "compiler/passes/pipeline.h"
#include "compiler/schedule/gpu_rules.h"
#include "fusion/form_groups.h"
#include "protocol/message.h"
#include "worker/compile_jobs.h"
#include "worker/identity.h"

namespace kiln {
namespace {

InputShapes ShapesOf(schema::PlanJob::Reader job) {
  InputShapes fixed;
  for (const auto shape : job.getShapes())
    fixed.shapes[AsString(shape.getName())] = ToVector(shape.getDimensions());
  for (const auto dimension : job.getDimensions())
    fixed.dimensions[AsString(dimension.getName())] = dimension.getValue();
  return fixed;
}

// Returns what the diagnostics printed.
std::string Optimize(Graph& graph, schema::PlanJob::Reader job) {
  const schema::Diagnostics::Reader wanted = job.getDiagnostics();
  const std::vector<Pass> passes = PassesFor(job);
  IrPrinter::Options printing{wanted.getPrintBefore(), wanted.getPrintAfter(),
                              wanted.getPrintChanged()};
  for (const auto name : wanted.getPassFilter()) {
    Require(std::ranges::count(passes, AsString(name), &Pass::name) > 0, "there is no pass '",
            AsString(name), "'; --time-passes lists them");
    printing.passes.insert(AsString(name));
  }
  std::ostringstream log;
  IrPrinter printer(printing, log);
  PassStatistics statistics;
  PassTimer timer;
  PassManager manager(job.getLevel());
  manager.Watch(printer);
  if (wanted.getStatistics()) manager.Watch(statistics);
  if (wanted.getTiming()) manager.Watch(timer);
  manager.Run(passes, graph);
  statistics.Report(log);
  timer.Report(log);
  return std::move(log).str();
}

std::string PlanModel(schema::PlanJob::Reader job) {
  Model model = Import(AsView(job.getModel()), ShapesOf(job));
  Draft<schema::Plan> plan;
  plan->setLog(Optimize(model.graph, job));
  WritePlan(model, job.getKernelOptions(), *plan);
  plan->setOptions(OptionsText(job));
  plan->setModel(AsData(DigestOf(AsView(job.getModel())).view()));
  return plan.Bytes();
}

std::string LinkModel(schema::LinkJob::Reader job) {
  Draft<schema::Manifest> manifest;
  Link(job, CompilerIdentity(), *manifest);
  return manifest.Bytes();
}

}  // namespace

std::vector<Pass> PassesFor(schema::PlanJob::Reader job) {
  const schema::KernelOptions::Reader options = job.getKernelOptions();
  const Target& target = TargetNamed(AsString(options.getTarget()));
  GroupTest attention_fits;
  if (target.is_gpu()) {
    attention_fits = [&target, tf32 = options.getTf32()](const Graph& group) {
      return CanTileOnGpu(Lower(group), target, tf32);
    };
  }
  std::vector<Pass> passes = GraphPasses(job.getBfloat16());
  std::ranges::move(FusionPasses(job.getFuse(), attention_fits), std::back_inserter(passes));
  return passes;
}

std::string OptionsText(schema::PlanJob::Reader job) {
  const schema::KernelOptions::Reader kernel = job.getKernelOptions();
  std::string text = Cat("-O", int{job.getLevel()}, job.getFuse() ? "" : " --no-fuse");
  if (kernel.getSchedule() == schema::KernelOptions::Schedule::NONE) text += " --schedule none";
  if (job.getBfloat16()) text += " --precision bf16";
  if (kernel.getTf32()) text += " --precision tf32";
  const InputShapes fixed = ShapesOf(job);
  for (const auto& [name, shape] : fixed.shapes)
    text += Cat(" --shape ", name, "=", Join(shape, "x"));
  for (const auto& [name, size] : fixed.dimensions) text += Cat(" --dim ", name, "=", size);
  return text;
}

Outcome RunJob(schema::JobKind kind, std::string_view input) try {
  switch (kind) {
    case schema::JobKind::PLAN:
      return PlanModel(*Parsed<schema::PlanJob>(input));
    case schema::JobKind::COMPILE:
      return CompileGroup(input);
    case schema::JobKind::CANDIDATE:
      return BuildCandidate(*Parsed<schema::CandidateJob>(input));
    case schema::JobKind::MEASURE:
      return Unsupported("this worker measures nothing");
    case schema::JobKind::LINK:
      return LinkModel(*Parsed<schema::LinkJob>(input));
    case schema::JobKind::TRIAL:
      return Unsupported("a trial runs only on a farm, which has its weights");
  }
  return Unsupported("this worker does not know that kind of job");
} catch (...) {
  return CurrentError();
}

}  // namespace kiln
