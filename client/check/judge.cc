#include "client/check/judge.h"

#include <algorithm>
#include <set>

#include "base/message.h"
#include "base/system.h"
#include "client/check/turns.h"
#include "client/check/verdict.h"
#include "compiler/loop/target.h"

namespace kiln::client {
namespace {

using Status = RunResult::Status;

void NoteNotCompared(const std::string& reason, RunResult& run) {
  run.status = Status::kNotRun;
  run.message = reason;
}

// Returns how far two right runtimes may differ because of what a model rounds on its way, whatever
// the types of its outputs. They keep different values in 16 bits, and the least difference before
// a quantisation can become a whole step of it.
double InnerTolerance(const compiler::Graph& graph) {
  constexpr double kAfterQuantising = 5e-2;
  double tolerance = 0;
  std::set<const compiler::Node*> from_inputs;
  for (const auto& node : graph.nodes) {
    const auto is_from_inputs = [&](compiler::Value x) { return from_inputs.contains(x.node); };
    if (node->op == compiler::Op::kInput || std::ranges::any_of(node->operands, is_from_inputs))
      from_inputs.insert(node.get());
    if (node->op == compiler::Op::kRound && from_inputs.contains(node.get()))
      tolerance = std::max(tolerance, kAfterQuantising);
    for (const compiler::TensorType& type : node->types) {
      if (IsHalf(type.element))
        tolerance = std::max(tolerance, compiler::ToleranceFor(type.element));
    }
    for (const compiler::Graph& region : node->regions)
      tolerance = std::max(tolerance, InnerTolerance(region));
  }
  return tolerance;
}

}  // namespace

std::optional<std::vector<OutputCheck>> Judge::Check(std::span<const TestCase> cases,
                                                     std::span<const Outputs> actual,
                                                     const Reference& reference) {
  if (bundle_.description().getProgram().getSeed() >= 0) {
    NoteNotCompared("it draws random numbers, and each runtime has its own", result_.check);
    return std::nullopt;
  }
  Attempt attempt;
  try {
    attempt = CompareWith(session(), cases, actual);
  } catch (...) {
    failure_ = CurrentError();
    NoteNotCompared(failure_->what(), result_.check);
    return std::nullopt;
  }
  // ONNX Runtime's fusions round in their own way, and some of them have been wrong.
  if (attempt.verdict.status == Status::kFailed) {
    RefusalOf([&] {
      OnnxRuntimeSession plain(options_, request_, bundle_, threads_, false);
      Attempt second = CompareWith(plain, cases, actual);
      if (second.verdict.status == Status::kFailed) return;
      second.verdict.message =
          "it matches only with ONNX Runtime's graph optimisations off; with them, " +
          attempt.verdict.message;
      attempt = std::move(second);
      result_.optimised = false;
    });
  }
  result_.check = attempt.verdict;
  result_.check.host = HostName();
  if (attempt.verdict.status == Status::kFailed) {
    result_.check.message = "it differs from ONNX Runtime: " + attempt.verdict.message;
    Arbitrate(cases[attempt.last].inputs, actual[attempt.last], attempt.expected, reference);
  }
  return attempt.outputs;
}

bool Judge::Time(const std::filesystem::path& path, const TestCase& test, BenchResult& bench) try {
  if (compiler::TargetNamed(request_.target).is_gpu())
    throw Unsupported("the bundle is for a GPU, and ONNX Runtime runs on the CPU");
  const Race race = RaceAgainst(path, request_.target, test, threads_,
                                session().ForTurns(WithStates(test.inputs)));
  model_.RequireUnchanged();
  bench = {{Status::kPassed, "", HostName()}, race.bundle, threads_};
  result_.bench = bench;
  result_.bench.milliseconds = race.peer;
  result_.speedup = race.speedup;
  result_.rounds = race.rounds;
  for (const auto& [name, array] : test.inputs) result_.shapes[name] = array.shape;
  return true;
} catch (...) {
  NoteNotCompared(CurrentError().what(), result_.bench);
  return false;
}

Judge::Attempt Judge::CompareWith(OnnxRuntimeSession& session, std::span<const TestCase> cases,
                                  std::span<const Outputs> actual) {
  Attempt attempt;
  for (size_t i = 0; i < cases.size() && attempt.verdict.status != Status::kFailed; ++i) {
    attempt.last = i;
    attempt.expected = session.Run(WithStates(cases[i].inputs));
    model_.RequireUnchanged();
    attempt.outputs = Compare(attempt.expected, actual[i]);
    Require(attempt.outputs.size() >= attempt.expected.size(), "the run did not give every output");
    AddToVerdict(attempt.outputs, cases[i].name, kOnnxRuntime, attempt.verdict);
  }
  return attempt;
}

std::vector<OutputCheck> Judge::Compare(const Arrays& expected, const Outputs& actual) {
  std::vector<OutputCheck> checks = CheckOutputs(request_, expected, actual);
  if (request_.test.tolerance) return checks;
  if (!least_tolerance_) {
    least_tolerance_ =
        InnerTolerance(compiler::Import(model_.stripped(), ShapesFor(request_, model_)).graph);
  }
  for (OutputCheck& check : checks) check.tolerance = std::max(check.tolerance, *least_tolerance_);
  return checks;
}

void Judge::Arbitrate(const Arrays& inputs, const Outputs& own, const Arrays& theirs,
                      const Reference& reference) try {
  const Arrays expected = reference(inputs);
  const auto agrees = [&](const Outputs& outputs) {
    return std::ranges::all_of(Compare(expected, outputs), &OutputCheck::passed);
  };
  const bool with_kiln = agrees(own);
  const bool with_peer = agrees(ViewsOf(theirs));
  std::string& side = result_.reference_agrees_with;
  side = with_kiln ? (with_peer ? "both" : "kiln") : (with_peer ? kOnnxRuntime : "neither");
  result_.check.message +=
      "; the reference evaluator agrees with " +
      (with_kiln == with_peer ? side : std::string(with_kiln ? "Kiln" : "ONNX Runtime"));
} catch (const Error& error) {
  result_.check.message += Cat("; ", error.what());
}

OnnxRuntimeSession& Judge::session() {
  if (failure_) throw Error(*failure_);
  if (request_.variation.changes_weights())
    throw Unsupported("ONNX Runtime would run the model without its new weights");
  return session_ ? *session_ : session_.emplace(options_, request_, bundle_, threads_, true);
}

Arrays Judge::WithStates(const Arrays& inputs) const {
  Arrays all = inputs;
  if (!request_.options.states.empty()) all.merge(EmptyStates(request_, model_, inputs));
  return all;
}

}  // namespace kiln::client
