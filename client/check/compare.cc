#include "client/check/compare.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "client/check/compare_speed.h"

namespace kiln::client {
namespace {

using Status = RunResult::Status;
using Verdict = Comparison::Verdict;

// An error below this fraction of its tolerance is put down to rounding, however much it has grown.
constexpr double kErrorOfNote = 0.1;

struct Failure {
  std::string kind;  // Empty if there is none.
  std::string message;
};

Failure FailureOf(const ModelResult& model) {
  if (model.error) return {"does not compile", model.error->what()};
  if (model.check.status == Status::kFailed) return {"fails its check", model.check.message};
  if (model.bench.status == Status::kFailed) return {"does not run", model.bench.message};
  return {};
}

std::string Growth(double ratio) { return std::format("{:+.1f}%", 100 * (ratio - 1)); }

std::vector<std::string> ChangedGroups(const ModelResult& old, const ModelResult& fresh) {
  std::map<std::string, const KernelFacts*> before;
  for (const KernelFacts& kernel : old.kernels) before[kernel.name] = &kernel;
  std::vector<std::string> lines;
  const auto add = [&](const KernelFacts& kernel, const std::string& change) {
    lines.push_back(Cat(kernel.name, " ", change, ": ", kernel.origin));
  };
  for (const KernelFacts& kernel : fresh.kernels) {
    const auto found = before.extract(kernel.name);
    if (!found) {
      add(kernel, "is new");
    } else if (found.mapped()->code != kernel.code) {
      add(kernel, "has other code");
    } else if (found.mapped()->launches != kernel.launches) {
      add(kernel,
          Cat("went from ", found.mapped()->launches, " to ", kernel.launches, " launches"));
    }
  }
  for (const KernelFacts& kernel : old.kernels) {
    if (before.contains(kernel.name)) add(kernel, "is gone");
  }
  return lines;
}

class ModelComparator {
 public:
  ModelComparator(const ModelResult& model, const CompareOptions& options)
      : options_(options),
        expected_(model.test.expect_failure || options.expected.contains(model.name)),
        result_{model.name, model.target} {}

  Comparison Vanished() && {
    options_.expected.contains(result_.name) ? Say(Verdict::kChanged, "has vanished, as expected")
                                             : Say(Verdict::kRegressed, "has vanished");
    return std::move(result_);
  }

  Comparison Against(const ModelResult* old, const ModelResult& fresh, uint64_t seed) && {
    if (old == nullptr) Say(Verdict::kChanged, "is new");
    CompareFailures(old == nullptr ? Failure() : FailureOf(*old), FailureOf(fresh));
    if (fresh.error) return std::move(result_);
    if (fresh.check.status == Status::kNotRun) {
      Say(Verdict::kUnjudged, "was not checked: " + fresh.check.message);
    } else if (old != nullptr && old->check.status != Status::kNotAsked &&
               fresh.check.status == Status::kNotAsked) {
      Say(Verdict::kUnjudged, "was not checked: the new report was made without --check");
    } else if (fresh.peer.check.status == Status::kNotRun) {
      Say(Verdict::kUnjudged, "was not compared with ONNX Runtime: " + fresh.peer.check.message);
    }
    if (old != nullptr && !old->error) CompareBundles(*old, fresh, seed);
    return std::move(result_);
  }

 private:
  void Say(Verdict verdict, std::string text) {
    result_.verdict = std::min(result_.verdict, verdict);
    (verdict == Verdict::kRegressed ? result_.regressions : result_.notes)
        .push_back(std::move(text));
  }

  void CompareFailures(const Failure& old, const Failure& fresh) {
    if (fresh.kind.empty()) {
      if (!old.kind.empty()) Say(Verdict::kChanged, "no longer fails");
    } else if (expected_ || old.kind == fresh.kind) {
      Say(Verdict::kStillFailing,
          Cat(fresh.kind, expected_ ? ", as expected: " : ", as before: ", fresh.message));
    } else {
      Say(Verdict::kRegressed, Cat(fresh.kind, ": ", fresh.message));
    }
  }

  void CompareFigure(const std::string& name, const std::string& text, double ratio) {
    const double threshold = options_.thresholds.at(name);
    constexpr double kRounding = 1e-12;
    ratio - 1 > threshold + kRounding
        ? Say(Verdict::kRegressed,
              std::format("{} ({}; the threshold is {:g}%)", text, Growth(ratio), 100 * threshold))
        : Say(Verdict::kChanged, Cat(text, " (", Growth(ratio), ")"));
  }

  void CompareCount(const std::string& name, const char* what, int64_t old, int64_t fresh) {
    if (old == fresh) return;
    CompareFigure(name, Cat(what, " went from ", old, " to ", fresh),
                  static_cast<double>(fresh) / static_cast<double>(old));
  }

  void CompareBundles(const ModelResult& old, const ModelResult& fresh, uint64_t seed) {
    CompareCount("launches", "launches", old.groups, fresh.groups);
    CompareCount("code", "bytes of code", old.code_bytes, fresh.code_bytes);
    CompareCount("memory", "bytes of planned memory", old.planned_memory_bytes,
                 fresh.planned_memory_bytes);
    const double before = old.check.error.value_or(0);
    const double after = fresh.check.error.value_or(0);
    // ONNX Runtime's own rounding is part of an error that is measured against it.
    const bool is_like =
        (old.check.against == kOnnxRuntime) == (fresh.check.against == kOnnxRuntime);
    if (is_like && old.check.status == Status::kPassed && fresh.check.status == Status::kPassed &&
        after > before && after > kErrorOfNote * fresh.check.tolerance)
      CompareFigure("error", std::format("its error went from {:.2g} to {:.2g}", before, after),
                    after / before);
    CompareFallbacks(old, fresh);
    result_.groups = ChangedGroups(old, fresh);
    if (!result_.groups.empty()) result_.verdict = std::min(result_.verdict, Verdict::kChanged);
    const bool same_file = !fresh.bundle_digest.empty() && old.bundle_digest == fresh.bundle_digest;
    if (!same_file && FailureOf(fresh).kind.empty() &&
        std::isfinite(options_.thresholds.at("time")))
      CompareTimes(old, fresh, seed);
  }

  // A kernel's name changes with its shapes, so it is also known by the nodes that it comes from.
  void CompareFallbacks(const ModelResult& old, const ModelResult& fresh) {
    for (const KernelFacts& kernel : fresh.kernels) {
      const auto was_slow = [&](const KernelFacts& before) {
        return !before.fallback.empty() &&
               (before.name == kernel.name || before.origin == kernel.origin);
      };
      if (kernel.fallback.empty() || std::ranges::any_of(old.kernels, was_slow)) continue;
      const bool is_new = std::ranges::all_of(old.kernels, &KernelFacts::fallback_is_known);
      Say(is_new && !expected_ ? Verdict::kRegressed : Verdict::kChanged,
          Cat("the kernel ", kernel.name, " (", kernel.origin, ") ", is_new ? "now " : "",
              "has slower code, because ", kernel.fallback));
    }
  }

  void CompareTimes(const ModelResult& old, const ModelResult& fresh, uint64_t seed) try {
    const int threads =
        options_.threads > 0 ? options_.threads : static_cast<int>(fresh.bench.threads);
    const double threshold = options_.thresholds.at("time");
    const SpeedComparison speed = CompareSpeed(old, fresh, seed, threads, 1 + threshold);
    result_.speed = speed;
    // A smaller change is within the noise of timing the same code on one machine.
    if (std::abs(speed.ratio - 1) <= threshold) return;
    CompareFigure("time",
                  std::format("a run went from {:.3g} to {:.3g} ms", speed.old_milliseconds,
                              speed.old_milliseconds * speed.ratio),
                  speed.ratio);
  } catch (...) {
    Say(Verdict::kUnjudged, Cat("was not timed: ", CurrentError().what()));
  }

  const CompareOptions& options_;
  bool expected_;
  Comparison result_;
};

}  // namespace

std::vector<Comparison> Compare(const Report& old, const Report& fresh,
                                const CompareOptions& options) {
  std::map<std::pair<std::string, std::string>, const ModelResult*> before;
  for (const ModelResult& model : old.models) before[{model.name, model.target}] = &model;
  std::vector<Comparison> all;
  for (const ModelResult& model : fresh.models) {
    const auto found = before.extract({model.name, model.target});
    all.push_back(ModelComparator(model, options)
                      .Against(found ? found.mapped() : nullptr, model, fresh.seed));
  }
  for (const auto& [key, model] : before)
    all.push_back(ModelComparator(*model, options).Vanished());
  std::ranges::stable_sort(all, {}, &Comparison::verdict);
  return all;
}

}  // namespace kiln::client
