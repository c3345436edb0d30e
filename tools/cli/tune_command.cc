#include <format>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/atomic_file.h"
#include "client/build/compile.h"
#include "client/local/capabilities.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using client::ModelResult;
using client::Request;
using client::TuningProgress;

using Json = nlohmann::ordered_json;

constexpr int kReportVersion = 1;
// When standard error is not a terminal, about this many lines of progress are printed.
constexpr double kLogLines = 20;

std::string GainOf(const TuningProgress::Times& times) {
  return std::format("{:+.1f}%", 100 * (times.speedup() - 1));
}

class TuningPrinter : public client::TuningObserver, public client::BuildObserver {
 public:
  TuningPrinter(bool quiet, double budget) : quiet_(quiet), budget_(budget) {}

  using client::BuildObserver::Progressed;
  void Progressed(const TuningProgress& progress) override {
    if (quiet_) return;
    if (progress.resumed_at > 0 && !std::exchange(resumed_, true))
      Print(std::format("resuming after {:.0f} s\n", progress.resumed_at));
    const std::string text =
        std::format("{:.0f} of {:.0f} s, {}, speed {}", progress.seconds, budget_,
                    Counted(progress.candidates, "candidate"), GainOf(progress.fleet));
    line_.Show(std::min(progress.seconds / budget_, 1.0), text);
    if (line_.visible() || progress.seconds < logged_ + budget_ / kLogLines) return;
    logged_ = progress.seconds;
    Print(text + "\n");
  }

  void Warned(const std::string& warning) override { Print("kiln: warning: " + warning + "\n"); }
  void Obstructed(const std::string& cause) override { Print("kiln: waiting: " + cause + "\n"); }

  void Print(const std::string& text) {
    line_.Clear();
    std::cerr << Printable(text);
  }

 private:
  bool quiet_;
  double budget_;
  bool resumed_ = false;
  double logged_ = 0;
  ProgressLine line_;
};

struct Outcomes {
  TuningProgress progress;
  client::Report compiled;
};

Json ReportOf(const Outcomes& outcomes) {
  const TuningProgress& progress = outcomes.progress;
  Json models = Json::array();
  for (const ModelResult& model : outcomes.compiled.models) {
    const auto times = progress.models.find(models.size());
    models.push_back(
        {{"name", model.name},
         {"target", model.target},
         {"status", model.error ? "failed" : "ok"},
         {"error", model.error ? model.error->what() : ""},
         {"tuning", model.tuning},
         {"speedup", times == progress.models.end() ? Json() : Json(times->second.speedup())}});
  }
  Json tasks = Json::array();
  for (const TuningProgress::Kernel& kernel : progress.measured) {
    tasks.push_back({{"kernel", kernel.name},
                     {"target", kernel.target},
                     {"rules_ms", 1e3 * kernel.times.by_rules},
                     {"speedup", kernel.times.speedup()},
                     {"departures", kernel.departures}});
  }
  return {{"version", kReportVersion},
          {"models", models},
          {"tuning", outcomes.compiled.tuning},
          {"speedup", progress.fleet.speedup()},
          {"kernels",
           {{"distinct", progress.kernels},
            {"measured", progress.measured_kernels},
            {"improved", progress.improved_kernels}}},
          {"tasks", tasks},
          {"candidates", progress.candidates},
          {"seconds", progress.seconds}};
}

void PrintTuningSummary(const Outcomes& outcomes) {
  const TuningProgress& progress = outcomes.progress;
  for (const auto& [number, times] : progress.models) {
    const ModelResult& model = outcomes.compiled.models.at(number);
    std::cerr << Printable(Cat(model.name, "  ", model.target, ", speed ", GainOf(times), "\n"));
  }
  std::cerr << std::format(
      "{}: {} measured, {} improved; {} in {:.0f} s; speed {} over the rules\ntuning {}\n",
      Counted(progress.kernels, "kernel"), progress.measured_kernels, progress.improved_kernels,
      Counted(progress.candidates, "candidate"), progress.seconds, GainOf(progress.fleet),
      outcomes.compiled.tuning);
}

// Tuning runs between two builds. The first pulls the remote cache's tuning records into the store.
// The second sends the new records to that cache, and leaves their kernels compiled.
Outcomes TuneAll(const std::vector<Request>& requests, const TuneArguments& arguments,
                 const CompileArguments& compile) {
  const client::BuildOptions build = BuildOptionsOf(compile);
  client::FarmSettings settings = SettingsOf(compile.farm);
  if (compile.farm.endpoint.empty()) {
    std::set<std::string> targets;
    for (const Request& request : requests) targets.insert(request.target);
    settings.measures = client::MeasuredHere({targets.begin(), targets.end()});
    if (settings.measures.empty())
      throw UsageError(Cat("this machine is no ", Join(targets, " or "),
                           "; tune on one that is, or on a farm that has one"));
  }
  const DeferredInterrupts deferred;
  TuningPrinter observer(compile.reporting.quiet, arguments.options.budget.count());
  client::Farm farm = client::Connect(settings);
  client::CompileAll({requests[0]}, build, farm, observer);
  const client::TuningTasks found = client::TasksOf(requests, arguments.options.threads, farm);
  for (const auto& [number, error] : found.failures)
    observer.Print(Cat("kiln: ", error.what(), "\n"));
  Outcomes outcomes{
      client::Tune(found.tasks, requests.size(), arguments.options, build, farm, observer),
      client::CompileAll(requests, build, farm, observer)};
  for (size_t number = 0; ModelResult& model : outcomes.compiled.models) {
    if (const auto failure = found.failures.find(number++); failure != found.failures.end()) {
      model.error = failure->second;
    } else if (model.error) {
      observer.Print(Cat("kiln: ", model.error->what(), "\n"));
    }
  }
  return outcomes;
}

}  // namespace

int TuneCommand(const TuneArguments& arguments, const CompileArguments& compile) {
  std::vector<Request> requests = RequestsOf(compile);
  for (Request& request : requests) {
    request.bundle.clear();
    request.options.schedule = true;
    for (const auto& [name, size] : arguments.sizes) request.test.dimensions[name] = size;
  }
  const Outcomes outcomes = TuneAll(requests, arguments, compile);
  WarnOfUnusedNames(outcomes.compiled.unused_names);
  if (!compile.reporting.quiet) PrintTuningSummary(outcomes);
  if (!compile.reporting.report.empty())
    WriteFile(compile.reporting.report,
              ReportOf(outcomes).dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  return StatusOf(outcomes.compiled);
}

}  // namespace kiln::cli
