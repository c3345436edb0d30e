// Linear models and support vector machines.

#include <numeric>

#include "compiler/operators/formula.h"
#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"
#include "compiler/operators/regions.h"
#include "compiler/operators/scores.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kMaxCoupledClasses = 64;

Real FloatSamplesOf(OnnxNode& n) { return SamplesOf(n).As(ElementType::kFloat32); }

// Returns the learned attribute `name` as a matrix with `count` rows, one column for each feature.
Real RowsOfAttribute(OnnxNode& n, const std::string& name, const Expr& count) {
  const Real numbers = LearnedVector(n, name);
  const Expr features = FloorDiv(numbers.value.shape()[0], count);
  n.dimensions().RequireEqual(
      n, n.In(0).shape().back(), features,
      Cat("the model has ", features, " features, and the input has the shape ", n.Show(n.In(0))));
  return numbers.Shaped({count, features});
}

Real DotsWith(const Real& x, const Real& rows) {
  return {x.n, x.n->MatMul(x.value, x.n->Transpose(rows.value, {1, 0}))};
}

Real LinearScores(OnnxNode& n, const Expr& count) {
  const Real x = FloatSamplesOf(n);
  const Real products = DotsWith(x, RowsOfAttribute(n, "coefficients", count));
  return n.Learned("intercepts") ? products + LearnedVector(n, "intercepts") : products;
}

Value LinearRegressor(OnnxNode& n) {
  return Transformed(n, LinearScores(n, n.Int("targets", 1))).value;
}

Values LinearClassifier(OnnxNode& n) {
  const Value intercepts = n.Learned("intercepts");
  const Real scores = LinearScores(n, intercepts ? intercepts.shape()[0] : LabelCount(n));
  if (scores.value.shape()[1] != 1)
    return {LabelsOf(n, BestClass(scores)), Transformed(n, scores).value};
  const Real is_second = scores.Like(0) < scores;
  if (LabelCount(n) != 2)
    return {is_second.As(kInt64).Shaped({scores.value.shape()[0]}).value,
            Transformed(n, scores).value};
  return {LabelsOf(n, is_second), BothClasses(n, scores, true).value};
}

// Returns the kernel function of each sample with each of `count` support vectors.
Real KernelValues(OnnxNode& n, const Expr& count) {
  const Real x = FloatSamplesOf(n);
  const Real vectors = RowsOfAttribute(n, "support_vectors", count);
  const std::string kind = n.String("kernel_type", "LINEAR");
  const std::vector<double> given =
      n.Has("kernel_params") ? n.Get("kernel_params").reals : std::vector<double>(3);
  Require(given.size() == 3, "'kernel_params' must hold gamma, coef0 and the degree");
  if (kind == "RBF")
    return (Real{&n, n.Call("com.microsoft.CDist", {x.value, vectors.value})[0]} * -given[0])
        .Of(Op::kExp);
  const Real dots = DotsWith(x, vectors);
  if (kind == "LINEAR") return dots;
  Require(kind == "POLY" || kind == "SIGMOID", "there is no kernel_type '", kind, "'");
  const Real line = dots * given[0] + given[1];
  return kind == "POLY" ? line.With(Op::kPow, line.Like(given[2])) : line.Of(Op::kTanh);
}

Value SVMRegressor(OnnxNode& n) {
  const int64_t count = n.Int("n_supports", 0);
  const Real sums = count > 0 ? DotsWith(KernelValues(n, count),
                                         LearnedVector(n, "coefficients").Shaped({1, count}))
                              : LinearScores(n, 1);
  const Real score = sums + LearnedVector(n, "rho").At(0, 0);
  return (n.Flag("one_class") ? (score.Like(0) < score).Then(score.Like(1), score.Like(-1)) : score)
      .value;
}

// Turns the probabilities that class i beats class j, [samples, i, j], into one for each class.
// This is the second method of Wu, Lin and Weng (2004), with the stopping rule of LIBSVM.
Real CoupledProbabilities(OnnxNode& outer, const Real& pairs, int64_t classes) {
  if (classes > kMaxCoupledClasses)
    throw Unsupported("probabilities for more than ", kMaxCoupledClasses,
                      " classes are not supported");
  const Real opposite{&outer, outer.Transpose(pairs.value, {0, 2, 1})};
  const Real is_diagonal = CountAlong(outer, classes, 1, 3) == CountAlong(outer, classes, 2, 3);
  const Value matrix =
      is_diagonal.Then((opposite * opposite).Reduced(Op::kAdd, {2}), pairs * opposite * -1).value;
  const Exprs shape = {pairs.value.shape()[0], 1, classes};
  const auto count = static_cast<double>(classes);
  // One iteration improves one class. A sample is left alone from the start of a round in which it
  // has converged.
  const Values start = {
      outer.Broadcast(pairs.Like(1 / count).value, shape),
      outer.Broadcast(pairs.Like(1).As(ElementType::kBool).value, {shape[0], 1, 1})};
  const Values results = BuildLoop(
      outer, classes * std::max<int64_t>(classes, 100), 1, start,
      [&](Body& body, const Expr& counter, const Values& state) {
        OnnxNode& n = body.node();
        const Expr turn = Mod(counter, classes);
        const Real q{&n, body.Capture(matrix)};
        const Real p{&n, state[0]};
        const Real products = (q * p).Reduced(Op::kAdd, {2}).Shaped(shape);
        const Real gaps = (products * p).Reduced(Op::kAdd, {2}) - products;
        const Real is_far = p.Like(0.005 / count) <= gaps.Of(Op::kAbs).Reduced(Op::kMax, {2});
        const Real is_active = Real{&n, state[1]} & (is_far | (p.Like(0) < p.Sized(turn)));
        const Real step = gaps.At(2, turn) / q.At(1, turn).At(2, turn);
        const Real next = (CountAlong(n, classes, 2, 3, ElementType::kFloat32) == p.Sized(turn))
                              .Then(p + step, p) /
                          (step + 1);
        return Iteration{{is_active.Then(next, p).value, is_active.value},
                         {},
                         n.SizeIn(is_active.Reduced(Op::kMax, {0}).value)};
      });
  return Real{&outer, results[0]}.Shaped({shape[0], classes});
}

Values SVMClassifier(OnnxNode& n) {
  const int64_t classes = std::max<int64_t>(LabelCount(n).value(), 1);
  if (!n.Has("vectors_per_class") || n.Get("vectors_per_class").integers.empty()) {
    const Real scores = LinearScores(n, classes) + LearnedVector(n, "rho").At(0, 0);
    return {LabelsOf(n, BestClass(scores)), Transformed(n, scores).value};
  }
  Require(classes >= 2, "there must be at least two classes");
  Tensor owners{kInt64, {}, {}};
  const Expr count = FloorDiv(LearnedVector(n, "coefficients").value.shape()[0], classes - 1);
  for (int64_t owner = 0; const int64_t size : n.Ints("vectors_per_class", classes, 0)) {
    Require(size >= 0 && size <= count.value() - std::ssize(owners.data),
            "'vectors_per_class' does not fit the coefficients");
    owners.data.insert(owners.data.end(), size, {.integer = owner++});
  }
  owners.shape = {std::ssize(owners.data)};
  // There is one decision for each pair of classes i < j, in row-major order.
  Tensor firsts{kInt64, {classes * (classes - 1) / 2}, {}};
  Tensor seconds = firsts;
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      firsts.data.push_back({.integer = i});
      seconds.data.push_back({.integer = j});
    }
  }
  const Expr pairs = firsts.shape[0];
  const Real first{&n, n.Constant(firsts)};
  const Real second{&n, n.Constant(seconds)};
  const Real owner{&n, n.Fit(n.Constant(owners), {count})};
  const Value coefficients = LearnedVector(n, "coefficients").Shaped({classes - 1, count}).value;
  const auto share = [&](const Real& side, const Real& row) {
    const Real all{&n, Unchecked(Take(n, coefficients, row.value, 0))};
    return (side.Shaped({pairs, 1}) == owner).Then(all, all.Like(0));
  };
  const Real decisions =
      DotsWith(KernelValues(n, count), share(first, second - 1) + share(second, first)) +
      LearnedVector(n, "rho").Shaped({pairs});
  const Expr samples = decisions.value.shape()[0];
  const Real winners =
      (decisions.Like(0) < decisions).Then(first, second).Shaped({samples, 1, pairs});
  const Real votes =
      (winners == CountAlong(n, classes, 1, 3)).As(ElementType::kInt32).Reduced(Op::kAdd, {2});
  const Value labels = LabelsOf(n, BestClass(votes.Shaped({samples, classes})));
  if (!n.Learned("prob_a"))
    return {labels, (classes == 2 ? BothClasses(n, decisions, TransformOf(n) != "NONE")
                                  : Transformed(n, decisions))
                        .value};

  const Real line = decisions * LearnedVector(n, "prob_a") + LearnedVector(n, "prob_b");
  const Real wins = Real{&n, n.Call("Sigmoid", {(line * -1).value})[0]}.Clamped(
      line.Like(1e-7), line.Like(1 - 1e-7));
  const Exprs i = Variables("i", 2);
  const Expr low = Min(i[0], i[1]);
  const Value places = n.Iota(
      {classes, classes}, FloorDiv(low * (2 * classes - 1 - low), 2) + Max(i[0], i[1]) - low - 1);
  const Real won{&n, Unchecked(Take(n, wins.value, places, 1))};
  const Real order{&n, n.Iota({classes, classes}, i[0] - i[1])};
  const Real matrix = (order < 0).Then(won, (order < 1).Then(won.Like(0), won.Like(1) - won));
  return {labels, Transformed(n, CoupledProbabilities(n, matrix, classes)).value};
}

}  // namespace

std::vector<OpRow> LinearModelOps() {
  return {{"ai.onnx.ml.LinearClassifier", LinearClassifier},
          {"ai.onnx.ml.LinearRegressor", LinearRegressor},
          {"ai.onnx.ml.SVMClassifier", SVMClassifier},
          {"ai.onnx.ml.SVMRegressor", SVMRegressor}};
}

}  // namespace kiln::compiler
