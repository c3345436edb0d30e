#include "client/tuning/tuning_tasks.h"

#include "client/build/open_model.h"
#include "client/build/result_collector.h"
#include "client/check/profile.h"
#include "compiler/ir/graph_text.h"
#include "compiler/launch/kernel_work.h"
#include "compiler/loop/lower.h"
#include "protocol/bundle/describe.h"
#include "protocol/schema/kernel_name.h"
#include "protocol/schema/keys.h"
#include "worker/jobs/run_job.h"

namespace kiln::client {
namespace {

// Rough rates of one core. Only the order of the guesses matters, since a task is measured before
// it is tuned.
constexpr double kOperationsPerSecond = 5e10;
constexpr double kBytesPerSecond = 1e10;
constexpr double kLaunchSeconds = 1e-7;

// Returns the value of each of the program's symbols. A size that only the data decides is taken as
// 1.
std::vector<int64_t> SymbolsFor(schema::Program::Reader program, const TestSettings& test) {
  std::vector<int64_t> symbols(program.getSymbols().size(), 1);
  for (const auto port : program.getInputs()) {
    for (const uint32_t line : port.getShape()) {
      if (protocol::ExpressionAt(program, line).getOp() != schema::Expression::Op::SYMBOL) continue;
      const std::string name = protocol::DescribeExpression(program, line);
      Require(test.dimensions.contains(name), "the dimension '", name,
              "' is open; give the size to tune for with --at, or test_dims in a fleet file");
      symbols.at(protocol::ExpressionAt(program, line).getValue()) = test.dimensions.at(name);
    }
  }
  return symbols;
}

class TaskFinder {
 public:
  void Add(const Request& request, size_t number) {
    const compiler::ModelFile model = OpenModel(request);
    const protocol::Outcome outcome =
        worker::RunJob(schema::JobKind::PLAN, PlanJobFor(request, model));
    if (const auto* error = std::get_if<Error>(&outcome)) throw Error(*error);
    const Parsed<schema::Plan> plan(std::get<std::string>(outcome));
    Walk walk{*plan, number, runtime::Expressions(plan->getProgram().getExpressions()),
              SymbolsFor(plan->getProgram(), request.test)};
    for (const compiler::WeightView& weight : model.weights())
      walk.model_bytes += compiler::CountElements(weight.shape) * BytesOf(weight.type);
    walk.expressions.Evaluate(walk.symbols, walk.values);
    Follow(plan->getProgram().getSteps(), walk);
  }

  std::vector<TuningTask> Tasks(int threads) const {
    std::vector<TuningTask> tasks;
    for (const auto& [job, found] : kernels_) {
      const auto& [sizes, total] = *std::ranges::max_element(
          found.seconds_by_sizes, {}, [](const auto& entry) { return entry.second; });
      Draft<schema::Workload> workload;
      workload->setJob(AsData(job));
      Fill(workload->initDimensions(sizes.size()), sizes);
      workload->setThreads(threads);
      workload->setModelBytes(found.model_bytes);
      TuningTask& task = tasks.emplace_back(workload.Bytes(), found.name, found.Guess(sizes));
      for (const auto& [model, seconds] : found.seconds_by_model)
        task.launches[model] = seconds / task.guess;
    }
    return tasks;
  }

 private:
  struct Walk {
    schema::Plan::Reader plan;
    size_t model;
    runtime::Expressions expressions;
    std::vector<int64_t> symbols;
    std::vector<int64_t> values;
    uint64_t model_bytes = 0;
  };
  struct Found {
    double Guess(std::span<const int64_t> sizes) const {
      const Work done = WorkOf(*Parsed<schema::KernelWork>(work), sizes);
      return kLaunchSeconds + done.operations / kOperationsPerSecond + done.bytes / kBytesPerSecond;
    }

    std::string name;
    std::string work;  // A serialised KernelWork.
    uint64_t model_bytes = 0;
    std::map<std::vector<int64_t>, double> seconds_by_sizes;
    std::map<size_t, double> seconds_by_model;
  };

  // Both sides of a branch count once, and so does the body of a loop.
  void Follow(capnp::List<schema::Step>::Reader steps, Walk& walk) {
    for (const auto step : steps) {
      if (step.isLaunch()) Count(step.getLaunch(), walk);
      if (step.isRepeat()) Follow(step.getRepeat().getBody(), walk);
      if (step.isBranch()) {
        Follow(step.getBranch().getThen(), walk);
        Follow(step.getBranch().getOtherwise(), walk);
      }
      if (!step.isAssign()) continue;
      for (const auto each : step.getAssign())
        walk.symbols.at(each.getSymbol()) = walk.values.at(each.getValue());
      walk.expressions.Evaluate(walk.symbols, walk.values);
    }
  }

  void Count(schema::Launch::Reader launch, const Walk& walk) {
    const std::string_view job = AsView(walk.plan.getKernels()[launch.getKernel()]);
    std::vector<int64_t> sizes;
    for (const uint32_t line : launch.getDimensions())
      sizes.push_back(std::max<int64_t>(walk.values.at(line), 0));
    auto found = kernels_.find(job);
    if (found == kernels_.end()) {
      const Parsed<schema::CompileJob> parsed(job);
      const compiler::Kernel lowered =
          compiler::Lower(compiler::ParseGraph(AsString(parsed->getGroup())));
      // A routine has no schedule, and its operands must be real data rather than random bytes.
      if (lowered.call) return;
      Draft<schema::KernelWork> work;
      compiler::WriteWork(lowered, lowered,
                          compiler::TargetNamed(AsString(parsed->getOptions().getTarget())), *work);
      found = kernels_
                  .emplace(job, Found{Cat(protocol::KernelName(job), " (",
                                          AsString(launch.getOrigin()), ")"),
                                      work.Bytes()})
                  .first;
    }
    Found& kernel = found->second;
    const double seconds = kernel.Guess(sizes);
    kernel.model_bytes = std::max(kernel.model_bytes, walk.model_bytes);
    kernel.seconds_by_sizes[sizes] += seconds;
    kernel.seconds_by_model[walk.model] += seconds;
  }

  std::map<std::string, Found, std::less<>> kernels_;  // By their CompileJobs.
};

}  // namespace

TuningTasks TasksOf(const std::vector<Request>& requests, int threads, const Farm& farm) {
  TaskFinder finder;
  TuningTasks found;
  for (size_t i = 0; i < requests.size(); ++i) {
    farm.CheckIn();
    if (const std::optional<Error> error = ModelErrorOf([&] { finder.Add(requests[i], i); }))
      found.failures.emplace(i, error->In(requests[i].source.string()));
  }
  found.tasks = finder.Tasks(threads);
  return found;
}

}  // namespace kiln::client
