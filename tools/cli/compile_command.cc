#include <algorithm>
#include <chrono>
#include <format>
#include <iostream>
#include <set>

#include "artifacts/atomic_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"
#include "tools/client/compile.h"

namespace kiln {
namespace {

class TerminalObserver : public CompileObserver {
 public:
  TerminalObserver(size_t models, bool quiet) : models_(models), quiet_(quiet) {}

  void CheckIn() override { ThrowIfInterrupted(); }

  void Progressed(double fraction, int64_t kernels) override {
    if (!quiet_)
      line_.Show(fraction, Cat(finished_, "/", models_, " models, ", Counted(kernels, "kernel")));
  }

  void Logged(const Request& request, const std::string& diagnostics) override {
    line_.Clear();
    std::cerr << Printable(Cat("// ", request.name, " for ", request.target, "\n", diagnostics));
  }

  void Finished(const ModelResult& result) override {
    ++finished_;
    if (result.error || quiet_) return;
    line_.Clear();
    std::cerr << Printable(result.bundle.string()) << "  " << result.target << ", "
              << Counted(result.groups, "group") << "\n";
  }

 private:
  size_t models_;
  bool quiet_;
  size_t finished_ = 0;
  ProgressLine line_;
};

Report RunFarm(const std::vector<Request>& requests, const CompileArguments& arguments) try {
  const DeferredInterrupts deferred;
  LocalFarm farm(arguments.store.empty() ? DefaultStore() : arguments.store, "/proc/self/exe",
                 arguments.workers);
  TerminalObserver observer(requests.size(), arguments.quiet);
  return CompileAll(requests, farm, observer);
} catch (const Error& error) {
  Report report;
  for (const Request& request : requests)
    report.models.push_back({request.name, request.target, error});
  return report;
}

void PrintSummary(const Report& report) {
  if (const auto ranking = BlockingOperators(report);
      !ranking.empty() && report.models.size() > 1) {
    std::cerr << "unsupported operators, by the models that each blocks:\n";
    for (const auto& [op, models] : ranking)
      std::cerr << std::format("{:6}  {}\n", models, Printable(op));
  }
  const auto failed = std::ranges::count_if(
      report.models, [](const ModelResult& model) { return model.error.has_value(); });
  std::cerr << Counted(std::ssize(report.models) - failed, "bundle") << " written"
            << (failed > 0 ? Cat(", ", failed, " failed") : "") << "; "
            << Counted(report.distinct_kernels, "kernel") << ": " << report.compiled_kernels
            << " compiled, " << report.distinct_kernels - report.compiled_kernels << " cached; "
            << std::format("{:.2f}", report.seconds) << " s\n";
}

}  // namespace

std::vector<Request> RequestsOf(const CompileArguments& arguments) try {
  return ExpandInputs(arguments.inputs, arguments.overrides);
} catch (...) {
  throw UsageError(CurrentError().what());
}

Report CompileRequests(const std::vector<Request>& requests, const CompileArguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  Report report = RunFarm(requests, arguments);
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  std::set<std::string> shown;
  for (const ModelResult& model : report.models) {
    if (model.error && shown.insert(model.error->what()).second)
      std::cerr << "kiln: " << Printable(model.error->what()) << "\n";
  }
  for (const std::string& name : report.unused_names)
    std::cerr << "kiln: warning: no model has an input or a dimension '" << Printable(name)
              << "'\n";
  return report;
}

int StatusOf(const Report& report) {
  int status = kSuccess;
  for (const ModelResult& model : report.models) {
    if (model.error)
      status = std::max<int>(
          status, model.error->kind() == ErrorKind::kTransient ? kFarmFailed : kModelFailed);
  }
  return status;
}

int CompileCommand(const CompileArguments& arguments) {
  const Report report = CompileRequests(RequestsOf(arguments), arguments);
  if (!arguments.quiet) PrintSummary(report);
  if (!arguments.report.empty()) WriteFile(arguments.report, ReportJson(report));
  return StatusOf(report);
}

}  // namespace kiln
