// Ensembles of decision trees. compiler/onnx/forest.h has turned their attributes into weights.

#include <array>
#include <limits>

#include "compiler/operators/formula.h"
#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"
#include "compiler/operators/regions.h"
#include "compiler/operators/scores.h"
#include "protocol/bundle/routines.h"

namespace kiln::compiler {
namespace {

using protocol::Aggregate;

// The tables of a forest, in the order in which the routine takes them.
enum ForestTable : uint8_t { kNodes, kThresholds, kRoots, kStarts, kTargets, kVotes };

// The tables' sizes become symbols, so that a forest with other trees has the same kernels.
Values TablesOf(OnnxNode& n) {
  Values tables;
  for (const char* name : {"nodes", "thresholds", "roots", "starts", "targets", "votes"}) {
    const Value table = n.Learned(name);
    if (!table || table.op() != Op::kWeight)
      throw Unsupported("the result of trees cannot decide a shape");
    const Expr& size = table.shape()[0];
    tables.push_back(n.Make(Op::kWeight, {}, {table.element(), {n.dimensions().Define(n, size)}},
                            {{"index", table.node->expr("index")}, {"elements", size}}));
  }
  return tables;
}

// Without routines, a loop moves every row one step down every tree at a time.
Real WalkInLoop(OnnxNode& outer, const Real& x, const Values& tables, const Expr& width,
                Aggregate aggregate) {
  const Exprs shape = {x.value.shape()[0], tables[kRoots].shape()[0]};
  const Expr depth = outer.dimensions().Define(outer, outer.Int("depth"));
  const Value leaves = BuildLoop(
      outer, depth, 1, {outer.Broadcast(tables[kRoots], shape)},
      [&](Body& body, const Expr& /*counter*/, const Values& state) {
        OnnxNode& n = body.node();
        const Real at{&n, state[0]};
        const auto field = [&](const Real& which) {
          return Real{&n, LookUp(n, body.Capture(tables[kNodes]),
                                 (at.As(kInt64) * 4 + which.As(kInt64)).value)};
        };
        const auto has = [&](int32_t flag) {
          return (field(at.Like(1)) & at.Like(flag)).As(ElementType::kBool);
        };
        const Real value =
            Real{&n, Unchecked(TakeAlong(n, body.Capture(x.value), field(at.Like(0)).value, 1))}.As(
                ElementType::kFloat64);
        const Real threshold{&n, LookUp(n, body.Capture(tables[kThresholds]), at.value)};
        const Real passes =
            (value == value)
                .Then(has(protocol::kTestsEquality).Then(value == threshold, value <= threshold),
                      has(protocol::kNanPasses));
        return Iteration{{field(passes.Then(at.Like(2), at.Like(3))).value}};
      })[0];
  // These have the axes [row, tree, vote, target].
  const auto entry = [&](ForestTable table, const Real& place) {
    return Real{&outer, LookUp(outer, tables[table], place.value)};
  };
  const Real leaf = Real{&outer, leaves}.Shaped({shape[0], shape[1], 1, 1});
  const Real vote = entry(kStarts, leaf) +
                    CountAlong(outer, outer.dimensions().Define(outer, outer.Int("most_votes")), 2,
                               4, ElementType::kInt32);
  const Real counts =
      (vote < entry(kStarts, leaf + 1)) &
      (entry(kTargets, vote) == CountAlong(outer, width, 3, 4, ElementType::kInt32));
  const Op combiner = aggregate == Aggregate::kSum
                          ? Op::kAdd
                          : (aggregate == Aggregate::kMin ? Op::kMin : Op::kMax);
  const Real votes = entry(kVotes, vote);
  const Real none = votes.Like(IdentityOf(combiner, ElementType::kFloat64).real);
  const Real totals = counts.Then(votes, none).Reduced(combiner, {1, 2});
  return (totals == none)
      .Then(votes.Like(0), totals)
      .Shaped({shape[0], width})
      .As(x.value.element());
}

// Returns the combined votes of the trees for each of `width` targets.
Real VotesOfForest(OnnxNode& n, const Expr& width) {
  const Real x = SamplesOf(n);
  const Exprs& shape = x.value.shape();
  n.RequireAtMost(n.dimensions().Define(n, std::max<int64_t>(n.Int("features"), 1)), shape[1],
                  Cat("the trees need ", n.Int("features"),
                      " features, and the input has the shape ", n.Show(n.In(0))));
  n.RequireAtMost(n.Int("width"), width,
                  Cat("a leaf votes for target ", n.Int("width") - 1, ", and there are ", width));
  constexpr std::array kFunctions = {"AVERAGE", "SUM", "MIN", "MAX"};
  const bool numbered = n.Has("aggregate_function") && n.Get("aggregate_function").strings.empty();
  const int64_t function =
      numbered ? n.Int("aggregate_function")
               : std::ranges::find(kFunctions, n.String("aggregate_function", "SUM")) -
                     kFunctions.begin();
  Require(function >= 0 && function < std::ssize(kFunctions),
          "there is no such aggregate_function");
  const auto aggregate = static_cast<Aggregate>(std::max<int64_t>(function - 1, 0));
  Values operands = TablesOf(n);
  const Expr trees = operands[kRoots].shape()[0];
  Real votes = x;
  if (n.knowledge().model.has_routines) {
    operands.insert(operands.begin(), x.value);
    const Builder::RoutineCall call{protocol::kForestRoutine,
                                    {static_cast<int64_t>(x.value.element()), shape[0], shape[1],
                                     trees, width, static_cast<int64_t>(aggregate)},
                                    CeilDiv(shape[0], protocol::kForestRows),
                                    width * protocol::kForestScratchPerTarget};
    votes.value = n.Routine(call, operands, {x.value.element(), {shape[0], width}});
  } else {
    votes = WalkInLoop(n, x, operands, width, aggregate);
  }
  return function == 0 ? votes / votes.Sized(trees) : votes;
}

Value BaseValuesOf(OnnxNode& n) {
  const Value values = n.Learned("base_values_as_tensor");
  return values ? values : n.Learned("base_values");
}

Real PlusBase(const Real& votes, Value base) {
  return base ? votes + Real{votes.n, base}.As(votes.value.element()) : votes;
}

Value TreeEnsembleRegressor(OnnxNode& n) {
  return Transformed(n, PlusBase(VotesOfForest(n, n.Int("n_targets")), BaseValuesOf(n))
                            .As(ElementType::kFloat32))
      .value;
}

Value TreeEnsemble(OnnxNode& n) {
  return Transformed(n, VotesOfForest(n, n.Int("n_targets"))).As(n.In(0).element()).value;
}

Values TreeEnsembleClassifier(OnnxNode& n) {
  const Expr classes = LabelCount(n);
  const Value base = BaseValuesOf(n);
  const Real votes = VotesOfForest(n, classes);
  const int64_t only = n.Int("least_target");
  if (classes != 2 || n.Int("width") != only + 1 || (base && base.shape()[0] != 1)) {
    const Real scores = PlusBase(votes, base).As(ElementType::kFloat32);
    return {LabelsOf(n, BestClass(scores)), Transformed(n, scores).value};
  }
  // All votes are for one of two classes, and give the score of the second.
  const Real score = PlusBase(votes.At(1, only), base).As(ElementType::kFloat32);
  const bool is_probability = !n.Flag("has_negative_votes") && TransformOf(n) == "NONE";
  const Real both = BothClasses(n, score, is_probability);
  return {LabelsOf(n, score.Like(is_probability ? 0.5 : 0) < score),
          (TransformOf(n) == "LOGISTIC" ? Transformed(n, both) : both).value};
}

}  // namespace

std::vector<OpRow> TreeOps() {
  return {{"ai.onnx.ml.TreeEnsemble", TreeEnsemble},
          {"ai.onnx.ml.TreeEnsembleClassifier", TreeEnsembleClassifier},
          {"ai.onnx.ml.TreeEnsembleRegressor", TreeEnsembleRegressor}};
}

}  // namespace kiln::compiler
