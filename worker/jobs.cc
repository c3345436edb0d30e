#include "worker/jobs.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "artifacts/keys.h"
#include "artifacts/link.h"
#include "compiler/codegen/generate.h"
#include "compiler/ir/graph_text.h"
#include "compiler/launch/compiled_kernel.h"
#include "compiler/launch/kernel_work.h"
#include "compiler/launch/launch_plan.h"
#include "compiler/loop/kernel_text.h"
#include "compiler/loop/lower.h"
#include "compiler/onnx/import.h"
#include "compiler/passes/instruments.h"
#include "compiler/passes/pipeline.h"
#include "compiler/schedule/gpu_rules.h"
#include "compiler/schedule/rules.h"
#include "fusion/form_groups.h"
#include "protocol/message.h"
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

std::string CompileGroup(schema::CompileJob::Reader job, const std::string& name) {
  const schema::KernelOptions::Reader options = job.getOptions();
  const Target& target = TargetNamed(AsString(options.getTarget()));
  const Kernel lowered = Lower(ParseGraph(AsString(job.getGroup())));
  Kernel kernel = lowered;
  const Schedule schedule = options.getSchedule() == schema::KernelOptions::Schedule::RULES
                                ? ScheduleByRules(kernel, target, options.getTf32())
                                : Schedule();
  const MachineCode code = GenerateCode(kernel, target, options.getListings(), name);

  Draft<schema::CompiledKernel> compiled;
  WriteKernel(kernel, code, *compiled);
  WriteWork(lowered, compiled->initWork());
  if (options.getListings()) {
    const std::map<std::string, std::string> texts = {{".graph", AsString(job.getGroup())},
                                                      {".lowered.loop", PrintKernel(lowered)},
                                                      {".schedule", PrintSchedule(schedule)},
                                                      {".scheduled.loop", PrintKernel(kernel)},
                                                      {".ll", code.llvm_ir},
                                                      {code.gpu ? ".ptx" : ".s", code.assembly}};
    auto listings = compiled->initListings(texts.size());
    for (uint32_t i = 0; const auto& [suffix, text] : texts) {
      listings[i].setName(suffix);
      listings[i++].setText(text);
    }
  }
  return compiled.Bytes();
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
      return CompileGroup(*Parsed<schema::CompileJob>(input), KernelName(input));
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
