#include "client/check/verdict.h"

#include <cmath>
#include <format>

namespace kiln::client {
namespace {

std::string Describe(const OutputCheck& check, const std::string& test) {
  const std::string where = test.empty() ? "" : test + ": ";
  if (std::isinf(check.error))
    return Cat(where, "the output '", check.name,
               "' has another shape, other integers, or NaNs, infinities or zeros elsewhere");
  return std::format("{}the output '{}' is off by {:.2g} of its largest value; the limit is {:g}",
                     where, check.name, check.error, check.tolerance);
}

double ShareOfTolerance(const CheckResult& check) {
  if (!check.error) return -1;
  return *check.error == 0 ? 0 : *check.error / check.tolerance;
}

}  // namespace

void AddToVerdict(const std::vector<OutputCheck>& outputs, const std::string& test,
                  const std::string& against, CheckResult& check) {
  using Status = RunResult::Status;
  if (!check.error) check.status = Status::kPassed;
  for (const OutputCheck& output : outputs) {
    const RunResult run = output.passed() ? RunResult{Status::kPassed}
                                          : RunResult{Status::kFailed, Describe(output, test)};
    KeepWorse({run, output.error, output.tolerance, against}, check);
  }
}

void KeepWorse(const CheckResult& other, CheckResult& check) {
  if (ShareOfTolerance(other) <= ShareOfTolerance(check)) return;
  std::string host = std::move(check.host);
  check = other;
  check.host = std::move(host);
}

void NoteRunError(const Error& error, RunResult& run) {
  const bool could_run =
      error.kind() != ErrorKind::kUnsupported && error.kind() != ErrorKind::kTransient;
  run.status = could_run ? RunResult::Status::kFailed : RunResult::Status::kNotRun;
  run.message = error.what();
}

}  // namespace kiln::client
