#include "tools/cli/assessing.h"

#include <format>
#include <iostream>
#include <set>

#include "base/atomic_file.h"
#include "client/report/report_file.h"
#include "tools/cli/fleet_summary.h"
#include "tools/cli/report_page.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using client::Farm;
using client::Report;
using client::RunResult;

using Status = RunResult::Status;

// Connects to the farm again after the build, with what is left of the timeout. Returns null if the
// farm has failed or cannot be reached.
std::unique_ptr<Farm> FarmAfter(const Report& report, FarmArguments arguments) try {
  arguments.workers = 0;
  if (arguments.timeout) *arguments.timeout -= client::Seconds(report.seconds);
  if (StatusOf(report) == kFarmFailed) return nullptr;
  return std::unique_ptr<Farm>(new Farm(client::Connect(OfCache(arguments))));
} catch (const Error&) {
  return nullptr;
}

// Returns the line to print for a model. It is empty if the model did not compile, since that error
// has been printed already.
std::string LineFor(const client::ModelResult& model, bool quiet) {
  const std::string subject = Cat(model.name, " for ", model.target, ": ");
  const bool checked = model.check.status != Status::kNotAsked;
  const RunResult& run = checked ? static_cast<const RunResult&>(model.check) : model.bench;
  if (model.error) return "";
  if (run.status == Status::kFailed) return Cat("kiln: ", subject, run.message, "\n");
  if (run.status == Status::kNotRun)
    return Cat("kiln: warning: ", subject, checked ? "not checked: " : "not timed: ", run.message,
               "\n");
  std::vector<std::string> parts;
  if (checked)
    parts.push_back(std::format(
        "passed, off {} by {:.2g}",
        model.check.against == client::kOnnxRuntime ? "ONNX Runtime" : "the " + model.check.against,
        model.check.error.value_or(0)));
  if (model.bench.status == Status::kPassed)
    parts.push_back(std::format("{:.3f} ms on {}", model.bench.milliseconds.median,
                                Counted(model.bench.threads, "thread")));
  std::string line = quiet ? "" : Cat(subject, Join(parts, "; "), "\n");
  if (model.bench.message.empty()) return line;
  return Cat(line, "kiln: ", subject, "not timed: ", model.bench.message, "\n");
}

}  // namespace

void AssessAll(const std::vector<client::Request>& requests, const CompileArguments& arguments,
               Report& report) {
  const std::unique_ptr<Farm> farm = FarmAfter(report, arguments.farm);
  report.seed = arguments.assess.seed;
  for (size_t i = 0; i < requests.size(); ++i) {
    client::Assess(requests[i], arguments.assess, farm.get(), report.models[i]);
    std::cerr << Printable(LineFor(report.models[i], arguments.reporting.quiet) +
                           PeerWarnings(report.models[i]));
  }
}

std::optional<client::Peer> PeerOf(const CompileArguments& arguments) {
  if (!arguments.assess.peer.is_wanted) return std::nullopt;
  return AsUsage([&] { return client::FindOnnxRuntime(arguments.assess.peer); });
}

std::string PeerWarnings(const client::ModelResult& model) {
  const client::PeerResult& peer = model.peer;
  // A reason that also stopped the model's own check or timing is printed with that.
  std::set<std::string> shown = {model.bench.message};
  if (model.check.status != Status::kPassed) shown.insert(model.check.message);
  std::string lines;
  const auto warn = [&](const char* what, const std::string& message) {
    if (model.error || !shown.insert(message).second) return;
    lines += Cat("kiln: warning: ", model.name, " for ", model.target, ": ", what, message, "\n");
  };
  if (peer.check.status == Status::kNotRun) warn("not compared: ", peer.check.message);
  if (!peer.optimised) warn("", peer.check.message);
  if (peer.bench.status == Status::kNotRun) warn("no speed-up measured: ", peer.bench.message);
  return lines;
}

void ShowReport(const Report& report, const Reporting& reporting) {
  if (report.peer && !reporting.quiet) PrintFleetTable(report);
  if (!reporting.report.empty()) client::WriteReport(reporting.report, report);
  if (!reporting.html.empty()) WriteFile(reporting.html, ReportPage(report));
}

std::string AssessmentSummary(const Report& report) {
  std::map<Status, int64_t> counts;
  for (const client::ModelResult& model : report.models) ++counts[model.check.status];
  if (counts[Status::kNotAsked] == std::ssize(report.models)) return "";
  return Cat("checks: ", counts[Status::kPassed], " passed, ", counts[Status::kFailed], " failed, ",
             counts[Status::kNotRun], " not checked\n");
}

}  // namespace kiln::cli
