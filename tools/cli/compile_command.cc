// The commands that wait for bundles: compile and wait.

#include <algorithm>
#include <chrono>
#include <format>
#include <iostream>
#include <set>

#include "base/atomic_file.h"
#include "client/build/compile.h"
#include "client/build/context_models.h"
#include "client/build/wait.h"
#include "tools/cli/assessing.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using client::BuildObserver;
using client::BuildOptions;
using client::ModelResult;
using client::Report;
using client::Request;

std::string NoteOnParts(const ModelResult& model) {
  const client::ContextResult& context = model.context.value();
  size_t taken = 0;
  for (const auto& part : context.parts) taken += part.nodes.size();
  return Cat("kiln: note: ", model.name, " has ", taken, " of ", Counted(context.nodes, "node"),
             " in ", Counted(std::ssize(context.parts), "bundle"),
             "; ONNX Runtime keeps the rest, such as ", context.left[0].node, ": ",
             context.left[0].reason, "\n");
}

class TerminalObserver : public BuildObserver {
 public:
  explicit TerminalObserver(bool quiet) : quiet_(quiet) {}

  void Progressed(double fraction, size_t finished, size_t models) override {
    if (!quiet_) line_.Show(fraction, Cat(finished, "/", models, " models"));
  }

  void Obstructed(const std::string& cause) override { Print("kiln: waiting: " + cause + "\n"); }

  void Warned(const std::string& warning) override { Print("kiln: warning: " + warning + "\n"); }

  void Logged(const ModelResult& model, const std::string& diagnostics) override {
    Print(Cat("// ", model.name, " for ", model.target, "\n", diagnostics));
  }

  void Finished(const ModelResult& result) override {
    if (result.error || quiet_) return;
    const std::filesystem::path& file = result.context ? result.context->path : result.bundle;
    Print(Cat(file.empty() ? result.name : file.string(), "  ", result.target, ", ",
              Counted(result.groups, "group"), "\n"));
    if (result.context && !result.context->left.empty()) Print(NoteOnParts(result));
    for (const auto& [reason, kernels] : client::FallbacksOf(result)) {
      Print(Cat("kiln: note: ", result.name, " has slower code for ",
                Counted(std::ssize(kernels), "kernel"), ", such as that of ", kernels[0]->origin,
                ": ", reason, "\n"));
    }
  }

 private:
  void Print(const std::string& text) {
    line_.Clear();
    std::cerr << Printable(text);
  }

  bool quiet_;
  ProgressLine line_;
};

// Runs and times a build. Its failures are printed at the end, where they will be seen.
Report Observed(bool quiet, const std::function<Report(BuildObserver&)>& build) {
  const auto start = std::chrono::steady_clock::now();
  Report report = [&] {
    const DeferredInterrupts deferred;
    TerminalObserver observer(quiet);
    return build(observer);
  }();
  report.seconds = client::Seconds(std::chrono::steady_clock::now() - start).count();
  std::set<std::string> shown;
  for (const ModelResult& model : report.models) {
    if (model.error && shown.insert(model.error->what()).second)
      std::cerr << "kiln: " << Printable(model.error->what()) << "\n";
    if (!model.reproducer.empty())
      std::cerr << "  kiln replay runs that job again from " << Printable(model.reproducer.string())
                << "\n";
  }
  for (const client::DifferingKernel& kernel : report.differing_kernels) {
    std::cerr << Printable(Cat("kiln: audit: the kernel ", kernel.key, " of ", kernel.model,
                               ", as '", kernel.supplier,
                               "' supplied it, is not what compiling it again gives\n"));
  }
  WarnOfUnusedNames(report.unused_names);
  return report;
}

void PrintSummary(const Report& report, std::string_view noun, bool downloaded) {
  if (const auto ranking = client::BlockingOperators(report);
      !ranking.empty() && report.models.size() > 1) {
    std::cerr << "unsupported operators, by the models that each blocks:\n";
    for (const auto& [op, models] : ranking)
      std::cerr << std::format("{:6}  {}\n", models, Printable(op));
  }
  std::map<int, int64_t> counts;
  std::set<std::filesystem::path> written;  // The targets of a universal bundle count once.
  for (const ModelResult& model : report.models) {
    if (model.bundle.empty() || written.insert(model.bundle).second)
      ++counts[model.error ? StatusOf(*model.error) : kSuccess];
  }
  std::cerr << Counted(counts[kSuccess], noun) << (downloaded ? " written" : " ready")
            << (counts[kModelFailed] > 0 ? Cat(", ", counts[kModelFailed], " failed") : "")
            << (counts[kFarmFailed] > 0 ? Cat(", ", counts[kFarmFailed], " unfinished") : "")
            << "; " << Counted(report.distinct_kernels, "kernel") << ": " << report.compiled_kernels
            << " compiled, " << report.distinct_kernels - report.compiled_kernels << " cached"
            << (report.audited_kernels > 0 ? Cat(", ", report.audited_kernels, " audited") : "")
            << "; " << std::format("{:.2f}", report.seconds) << " s\n"
            << (report.tuning == protocol::kNoTuning ? "" : Cat("tuning ", report.tuning, "\n"))
            << AssessmentSummary(report);
}

// Returns whether anything that the command writes holds the digests of its bundles.
bool UsesDigests(const CompileArguments& arguments) {
  return !arguments.reporting.report.empty() || !arguments.reporting.html.empty() ||
         arguments.build.trust_mtime || arguments.overrides.format != client::Format::kBundle;
}

int Conclude(const Report& report, const CompileArguments& arguments) {
  const Reporting& reporting = arguments.reporting;
  const char* noun = arguments.overrides.format == client::Format::kBundle ? "bundle" : "model";
  if (!reporting.quiet) PrintSummary(report, noun, !arguments.overrides.output.empty());
  ShowReport(report, reporting);
  if (!reporting.trace.empty()) WriteFile(reporting.trace, report.trace.Json());
  return StatusOf(report);
}

}  // namespace

std::vector<Request> RequestsOf(const CompileArguments& arguments) {
  return AsUsage([&] { return client::ExpandInputs(arguments.inputs, arguments.overrides); });
}

BuildOptions BuildOptionsOf(const CompileArguments& arguments) {
  BuildOptions build = arguments.build;
  build.remote = AsUsage([&] { return client::RemoteSettingsOf(arguments.remote); });
  if (!build.remote.empty() && !arguments.farm.endpoint.empty())
    throw UsageError("a farm's remote cache is chosen with kiln coordinator --remote-cache");
  return build;
}

Report CompileRequests(const std::vector<Request>& requests, const CompileArguments& arguments) {
  const BuildOptions build = BuildOptionsOf(arguments);
  return Observed(arguments.reporting.quiet, [&](BuildObserver& observer) {
    try {
      client::FarmSettings settings = OfCache(arguments.farm);
      settings.workers_on_demand = true;
      client::Farm farm = client::Connect(std::move(settings));
      return arguments.overrides.format == client::Format::kBundle
                 ? client::CompileAll(requests, build, farm, observer)
                 : client::CompileContextModels(requests, build, farm, observer);
    } catch (const Error& error) {
      Report report;
      for (const Request& request : requests)
        report.models.emplace_back(client::ResultFor(request)).error = error;
      return report;
    }
  });
}

void WarnOfUnusedNames(const std::vector<std::string>& names) {
  for (const std::string& name : names)
    std::cerr << "kiln: warning: no model has an input or a dimension '" << Printable(name)
              << "'\n";
}

int StatusOf(const Error& error) {
  return error.kind() == ErrorKind::kTransient ? kFarmFailed : kModelFailed;
}

int StatusOf(const Report& report) {
  int status = report.differing_kernels.empty() ? kSuccess : kModelFailed;
  for (const ModelResult& model : report.models) {
    if (model.error) status = std::max(status, StatusOf(*model.error));
    if (model.check.status == client::RunResult::Status::kFailed ||
        model.bench.status == client::RunResult::Status::kFailed)
      status = std::max<int>(status, kModelFailed);
  }
  return status;
}

int CompileCommand(const CompileArguments& arguments) {
  if (arguments.overrides.format != client::Format::kBundle &&
      (!arguments.build.shared_weights.empty() || arguments.build.trust_mtime))
    throw UsageError(
        "a model for ONNX Runtime can have neither --shared-weights nor --trust-mtime");
  const std::vector<Request> requests = RequestsOf(arguments);
  const std::optional<client::Peer> peer = PeerOf(arguments);
  CompileArguments lean = arguments;
  lean.build.hashes_bundles = UsesDigests(arguments);
  Report report = CompileRequests(requests, lean);
  report.peer = peer;
  if (arguments.assess.check || arguments.assess.bench) AssessAll(requests, arguments, report);
  return Conclude(report, arguments);
}

int WaitCommand(const CompileArguments& arguments, const std::string& id) {
  const Report report = Observed(arguments.reporting.quiet, [&](BuildObserver& observer) {
    client::Farm farm = client::Connect(OfExistingStore(arguments.farm));
    return client::WaitFor(id, arguments.overrides.output, arguments.build.shared_weights, farm,
                           observer);
  });
  return Conclude(report, arguments);
}

}  // namespace kiln::cli
