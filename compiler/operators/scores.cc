#include "compiler/operators/scores.h"

#include <array>
#include <limits>
#include <numbers>

#include "compiler/operators/indexing.h"

namespace kiln::compiler {
namespace {

Value IntegerLabels(OnnxNode& n) {
  const Value labels = n.Learned("classlabels_int64s");
  return labels ? labels : n.Learned("classlabels_ints");
}

// Winitzki's approximation of the inverse error function, which ONNX Runtime uses too.
Real Probit(const Real& probability) {
  constexpr double kShape = 0.147;
  const Real x = probability * 2 - 1;
  const Real log = ((x.Like(1) - x) * (x + 1)).Of(Op::kLog);
  const Real middle = log * 0.5 + 2 / (std::numbers::pi * kShape);
  const Real size =
      ((middle * middle - log / kShape).Of(Op::kSqrt) - middle).Of(Op::kSqrt) * std::numbers::sqrt2;
  return (x < 0).Then(size * -1, size);
}

}  // namespace

Real SamplesOf(OnnxNode& n) {
  const Value x = n.In(0);
  Require(x.rank() == 1 || x.rank() == 2,
          "the input must be a vector or a matrix, not of the shape ", n.Show(x));
  return Real{&n, x}
      .As(WorkingType(x))
      .Shaped({x.rank() == 1 ? 1 : x.shape()[0], x.shape().back()});
}

Real LearnedVector(OnnxNode& n, const std::string& name) {
  const Value value = n.Learned(name);
  Require(static_cast<bool>(value), "the attribute '", name, "' is missing");
  return {&n, value};
}

std::string TransformOf(OnnxNode& n) {
  constexpr std::array kNames = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  const bool numbered = n.Has("post_transform") && n.Get("post_transform").strings.empty();
  for (int number = 0; const char* name : kNames) {
    if (numbered ? n.Int("post_transform") == number++ : n.String("post_transform", "NONE") == name)
      return name;
  }
  throw InvalidInput("there is no such post_transform");
}

Real Transformed(OnnxNode& n, const Real& scores) {
  const std::string transform = TransformOf(n);
  if (transform == "PROBIT") return Probit(scores);
  if (transform == "NONE" || scores.value.shape()[1] == 1) return scores;
  if (transform != "SOFTMAX_ZERO")
    return {&n, n.Call(transform == "SOFTMAX" ? "Softmax" : "Sigmoid", {scores.value})[0]};
  const Real powers =
      (scores.Of(Op::kAbs) <= scores.Like(1e-7F))
          .Then(scores.Like(0), (scores - scores.Reduced(Op::kMax, {1})).Of(Op::kExp));
  return powers / powers.Reduced(Op::kAdd, {1});
}

Real BothClasses(OnnxNode& n, const Real& score, bool is_probability) {
  return {&n, n.Concat({(score.Like(is_probability ? 1 : 0) - score).value, score.value}, 1)};
}

Expr LabelCount(OnnxNode& n) {
  if (const Value labels = IntegerLabels(n)) return labels.shape()[0];
  return n.Has("classlabels_strings") ? std::ssize(n.Get("classlabels_strings").strings) : 0;
}

Value LabelsOf(OnnxNode& n, const Real& classes) {
  const Value numbers = classes.As(kInt64).Shaped({classes.value.shape()[0]}).value;
  if (const Value labels = IntegerLabels(n)) return LookUp(n, labels, numbers);
  return LabelCount(n) == 0 ? numbers : Value();
}

Real BestClass(const Real& scores) {
  return {scores.n, PlaceOfExtreme(*scores.n, Op::kMax, scores.value, 1)};
}

}  // namespace kiln::compiler
