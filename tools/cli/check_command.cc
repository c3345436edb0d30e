#include <algorithm>
#include <format>
#include <iostream>

#include "client/check/check_model.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using client::Request;

int CheckOne(const Request& request, const CompileArguments& arguments, const RunArguments& run) {
  int status = kSuccess;
  const client::CompileRequest compile = [&](const Request& one) {
    status = StatusOf(CompileRequests({one}, arguments));
    return status == kSuccess;
  };
  client::Arrays inputs = client::ReadInputs(run.inputs);
  const auto checks = client::CheckModel(request, compile, run.threads, run.seed, inputs);
  if (!checks) return status;
  std::vector<std::string> shapes;
  for (const auto& [name, array] : inputs)
    shapes.push_back(Cat("'", name, "' [", Join(array.shape), "]"));
  if (!shapes.empty())
    std::cerr << Printable(Cat(request.name, " was checked with ", Join(shapes))) << "\n";
  for (const client::OutputCheck& check : *checks) {
    std::cout << Printable(std::format(
        "{} {} for {}: output '{}' is off by {:.2g} of its largest value; the limit is {:g}\n",
        check.passed() ? "ok  " : "FAIL", request.name, request.target, check.name, check.error,
        check.tolerance));
  }
  if (std::ranges::all_of(*checks, &client::OutputCheck::passed)) return kSuccess;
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
  compile.reporting.quiet = true;
  int status = kSuccess;
  for (const Request& request : RequestsOf(compile)) {
    try {
      status = std::max(status, CheckOne(request, compile, run));
    } catch (const Error& error) {
      std::cerr << "kiln: " << Printable(error.In(request.source.string()).what()) << "\n";
      status = std::max<int>(status, kModelFailed);
    }
  }
  return status;
}

}  // namespace kiln::cli
