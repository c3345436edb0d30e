#include "client/check/compare_speed.h"

#include "base/digest.h"
#include "client/check/trials.h"

namespace kiln::client {
namespace {

// Several processes are tried, because where a process happens to get its memory can change its
// time by a tenth.
constexpr int kTrials = 4;

void RequireAsReported(const ModelResult& model) {
  Require(!model.bundle.empty(), "a report has no bundle");
  const runtime::Bundle bundle(model.bundle, {.check_weights = false});
  Require(DigestOf(bundle.file()).Hex() == model.bundle_digest, model.bundle.string(),
          " has changed since its report was written");
}

SpeedComparison TimeBoth(const ModelResult& old, const ModelResult& fresh, const std::string& trial,
                         bool old_first) {
  const Parsed<schema::TrialResult> result(
      old_first ? worker::RunTrialHere({old.bundle, fresh.bundle}, trial)
                : worker::RunTrialHere({fresh.bundle, old.bundle}, trial));
  const std::vector<double> before = ToVector(result->getTimes()[old_first ? 0 : 1]);
  std::vector<double> ratios = ToVector(result->getTimes()[old_first ? 1 : 0]);
  for (size_t round = 0; round < ratios.size(); ++round) ratios[round] /= before.at(round);
  return {MedianOf(ratios), MedianOf(before)};
}

}  // namespace

SpeedComparison CompareSpeed(const ModelResult& old, const ModelResult& fresh, uint64_t seed,
                             int threads, double limit) {
  RequireAsReported(old);
  RequireAsReported(fresh);
  const std::vector<TestCase> cases = TestCasesFor(
      runtime::Bundle(fresh.bundle, {.check_weights = false}).description().getProgram(),
      fresh.test, seed);
  const std::string trial = TrialOf(std::span(cases).first(1), threads, false, true, fresh.target);
  SpeedComparison least = TimeBoth(old, fresh, trial, true);
  for (int i = 1; i < kTrials && least.ratio > limit; ++i) {
    const SpeedComparison again = TimeBoth(old, fresh, trial, i % 2 == 0);
    if (again.ratio < least.ratio) least = again;
  }
  return least;
}

}  // namespace kiln::client
