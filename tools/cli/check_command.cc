#include <algorithm>
#include <format>
#include <iostream>

#include "client/build/result_collector.h"
#include "client/check/check_model.h"
#include "client/check/verdict.h"
#include "tools/cli/assessing.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using client::Request;

using Status = client::RunResult::Status;

// Adds what a build says of all its models to `all`.
void AddTotals(const client::Report& one, client::Report& all) {
  all.distinct_kernels += one.distinct_kernels;
  all.compiled_kernels += one.compiled_kernels;
  all.audited_kernels += one.audited_kernels;
  std::ranges::copy(one.differing_kernels, std::back_inserter(all.differing_kernels));
  all.seconds += one.seconds;
  if (!one.warning.empty()) all.warning = one.warning;
}

void NoteError(const Error& error, client::ModelResult& result) {
  if (result.bundle_digest.empty()) {
    result.error = error;
  } else if (result.check.status != Status::kFailed) {
    client::NoteRunError(error, result.check);
  }
}

// Records the outcome in the report's last model, and returns the exit status.
int CheckOne(const Request& request, const CompileArguments& arguments, const RunArguments& run,
             client::Report& report) {
  client::ModelResult& result = report.models.back();
  int status = kSuccess;
  const client::CompileRequest compile = [&](const Request& one) {
    const client::Report built = CompileRequests({one}, arguments);
    status = StatusOf(built);
    // A second build serves only to locate a difference.
    if (result.check.status == Status::kNotAsked) {
      AddTotals(built, report);
      result = built.models.at(0);
      result.bundle.clear();
    }
    return status == kSuccess;
  };
  client::Arrays inputs = client::ReadInputs(run.inputs);
  const auto checks = client::CheckModel(
      request, compile, {run.threads, run.seed, arguments.assess.peer}, inputs, result);
  if (!checks) return status;
  std::cerr << Printable(PeerWarnings(result));
  std::vector<std::string> shapes;
  for (const auto& [name, array] : inputs)
    shapes.push_back(Cat("'", name, "' [", Join(array.shape), "]"));
  if (!shapes.empty())
    std::cerr << Printable(Cat(request.name, " was checked with ", Join(shapes))) << "\n";
  for (const client::OutputCheck& check : *checks) {
    std::cout << Printable(std::format(
        "{} {} for {}: output '{}' is off {}by {:.2g} of its largest value; the limit is {:g}\n",
        check.passed() ? "ok  " : "FAIL", request.name, request.target, check.name,
        result.check.against == client::kOnnxRuntime ? "ONNX Runtime's " : "", check.error,
        check.tolerance));
  }
  if (std::ranges::all_of(*checks, &client::OutputCheck::passed)) return kSuccess;
  if (result.peer.check.status == Status::kFailed) {
    std::cout << Printable(Cat(request.name, ": ", result.peer.check.message)) << "\n";
    // Only the reference evaluator can check single groups, so it must see a difference too.
    const std::string& side = result.peer.reference_agrees_with;
    if (side != client::kOnnxRuntime && side != "neither") return kModelFailed;
  }
  if (const std::optional<std::string> group = client::LocateDifference(request, compile, inputs)) {
    std::cout << (group->empty() ? "Each group is right on its own. Rounding has built up, or a "
                                   "pass is wrong: try -O0 and --no-fuse."
                                 : "The first to differ is " + Printable(*group))
              << "\n";
  }
  return kModelFailed;
}

}  // namespace

int CheckCommand(CompileArguments compile, const RunArguments& run) {
  const std::vector<Request> requests = RequestsOf(compile);
  const Reporting reporting = compile.reporting;
  compile.reporting.quiet = true;
  client::Report report{.seed = run.seed, .peer = PeerOf(compile)};
  int status = kSuccess;
  for (const Request& request : requests) {
    client::ModelResult& result = report.models.emplace_back(client::ResultFor(request));
    try {
      status = std::max(status, CheckOne(request, compile, run, report));
    } catch (const Error& error) {
      std::cerr << "kiln: " << Printable(error.In(request.source.string()).what()) << "\n";
      status = std::max<int>(status, kModelFailed);
      NoteError(error, result);
    }
  }
  ShowReport(report, reporting);
  return status;
}

}  // namespace kiln::cli
