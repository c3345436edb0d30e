// Operators that draw random numbers. Each element is a hash of its position, its node, the
// enclosing loops' counters and the run's seed, so the numbers do not depend on the schedule or on
// the device.

#include <bit>
#include <numbers>

#include "compiler/operators/formula.h"
#include "compiler/operators/op_table.h"

namespace kiln::compiler {
namespace {

constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

Real Word(OnnxNode& n, uint64_t bits) {
  return {&n, n.Constant(
                  Tensor::Scalar(ElementType::kUint64, {.integer = std::bit_cast<int64_t>(bits)}))};
}

// The mixing function of SplitMix64.
Real Mixed(Real x) {
  const auto fold = [&](int shift) {
    return x.With(Op::kXor, x.With(Op::kShiftRight, x.Like(shift)));
  };
  x = fold(30) * Word(*x.n, 0xBF58476D1CE4E5B9);
  x = fold(27) * Word(*x.n, 0x94D049BB133111EB);
  return fold(31);
}

// Nodes with the same `seed` attribute draw the same numbers, as in ONNX Runtime.
Real RandomWords(OnnxNode& n, const Exprs& shape) {
  uint64_t stream = 2 * n.knowledge().model.random_operators++;
  if (n.Has("seed")) {
    const OnnxAttribute& seed = n.Get("seed");
    stream =
        2 * static_cast<uint64_t>(
                seed.reals.empty() ? n.Int("seed")
                                   : std::bit_cast<uint32_t>(static_cast<float>(seed.reals[0]))) +
        1;
  }
  const Real golden = Word(n, kGoldenRatio);
  Real key = Mixed(golden.Sized(n.dimensions().Seed()) + Word(n, stream * kGoldenRatio));
  for (const Expr& counter : n.knowledge().counters)
    key = Mixed(key + (golden.Sized(counter) + 1) * golden);
  const Real position{&n, n.Iota(shape, Linearize(Variables("i", shape.size()), shape) + 1)};
  return Mixed(key + position.As(ElementType::kUint64) * golden);
}

// Returns a float32 in [0, 1) that is made of 24 bits of each word, from bit `first` on.
Real UnitFrom(const Real& words, int first) {
  const Real bits = words.With(Op::kShiftRight, words.Like(first)).As(ElementType::kInt32);
  return (bits & bits.Like((1 << 24) - 1)).As(ElementType::kFloat32) * 0x1p-24;
}

ElementType DrawnType(OnnxNode& n) {
  return n.Has("dtype") ? ElementTypeOf(n.Int("dtype"))
                        : (n.HasInput(0) ? n.In(0).element() : ElementType::kFloat32);
}

Real WordsOfResult(OnnxNode& n) {
  return RandomWords(n, n.HasInput(0) ? n.In(0).shape() : ToExprs(n.Get("shape").integers));
}

Value RandomUniform(OnnxNode& n) {
  const double low = n.Real("low", 0);
  return (UnitFrom(WordsOfResult(n), 40) * (n.Real("high", 1) - low) + low).As(DrawnType(n)).value;
}

// The Box-Muller transform.
Value RandomNormal(OnnxNode& n) {
  const Real words = WordsOfResult(n);
  const Real radius = ((UnitFrom(words, 40) + 0x1p-24).Of(Op::kLog) * -2).Of(Op::kSqrt);
  const Real normal = radius * (UnitFrom(words, 8) * (2 * std::numbers::pi)).Of(Op::kCos);
  return (normal * n.Real("scale", 1) + n.Real("mean", 0)).As(DrawnType(n)).value;
}

Value Bernoulli(OnnxNode& n) {
  return (UnitFrom(WordsOfResult(n), 40) < Real{&n, n.In(0)}.As(ElementType::kFloat32))
      .As(DrawnType(n))
      .value;
}

// A sample is the number of classes whose cumulative probability is at most a uniform number.
Value Multinomial(OnnxNode& n) {
  const Value logits = n.Cast(n.In(0), ElementType::kFloat32);
  Require(logits.rank() == 2, "the input must be a matrix");
  const Exprs& shape = logits.shape();
  const Expr count = n.Int("sample_size", 1);
  n.RequireAtMost(1, shape[1], "there must be at least one class");
  const Real totals =
      Real{&n, n.Scan(Op::kAdd, n.Call("Softmax", {logits})[0], 1)}.Shaped({shape[0], 1, shape[1]});
  const Real drawn =
      UnitFrom(RandomWords(n, {shape[0], count, 1}), 40) * totals.At(2, shape[1] - 1);
  const Real classes = (totals <= drawn).As(ElementType::kInt32).Reduced(Op::kAdd, {2});
  return classes.With(Op::kMin, classes.Sized(shape[1] - 1))
      .Shaped({shape[0], count})
      .As(ElementTypeOf(n.Int("dtype", static_cast<int64_t>(ElementType::kInt32))))
      .value;
}

Values Dropout(OnnxNode& n) {
  const Real x{&n, n.In(0)};
  if (!n.HasInput(2) || !n.Decide(n.SizeIn(n.In(2)))) {
    const Real kept = x.Like(1).As(n.opset() >= 10 ? ElementType::kBool : x.value.element());
    return {x.value, n.Broadcast(kept.value, x.value.shape())};
  }
  const Real ratio =
      (n.HasInput(1) ? Real{&n, n.Reshape(n.In(1), {})} : x.Like(0.5)).As(ElementType::kFloat32);
  const Real kept = ratio <= UnitFrom(RandomWords(n, x.value.shape()), 40);
  return {(kept.As(x.value.element()) * x *
           (ratio.Like(1) / (ratio.Like(1) - ratio)).As(x.value.element()))
              .value,
          kept.value};
}

}  // namespace

std::vector<OpRow> RandomOps() {
  return {{"Bernoulli", Bernoulli},
          {"Dropout", Dropout, "..k"},
          {"Multinomial", Multinomial},
          {"RandomNormal", RandomNormal},
          {"RandomNormalLike", RandomNormal, "t"},
          {"RandomUniform", RandomUniform},
          {"RandomUniformLike", RandomUniform, "t"}};
}

}  // namespace kiln::compiler
