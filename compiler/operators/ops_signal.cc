// Fourier transforms, and the mel filter bank.

#include <numbers>

#include "compiler/ir/ranges.h"
#include "compiler/operators/formula.h"
#include "compiler/operators/op_table.h"
#include "protocol/bundle/routines.h"

namespace kiln::compiler {
namespace {

// Up to this length a matrix product is as quick as the routine.
constexpr int64_t kLongestDirectTransform = 512;

// The transforms take [rows, length, parts], where `parts` is 1 for real numbers and 2 for complex
// ones, and give the first `count` frequencies as [rows, count, 2].
Value TransformByRoutine(OnnxNode& n, Value x, const Expr& count, bool inverse) {
  const Exprs& shape = x.shape();
  const Value complex = n.Pad(x, Exprs(3), {0, 0, 2 - shape[2]}, n.Scalar(x, 0));
  const Builder::RoutineCall call{protocol::kFourierRoutine,
                                  {static_cast<int64_t>(x.element()), shape[1], inverse ? 1 : 0},
                                  shape[0],
                                  shape[1] * protocol::kFourierScratchPerElement};
  return n.Slice(n.Routine(call, {complex}, complex.type().Plain()), 1, 0, count);
}

Value TransformDirectly(OnnxNode& n, Value x, const Expr& count, bool inverse) {
  const Exprs& shape = x.shape();
  const Expr& length = shape[1];
  // Each entry of the matrix is a cosine, at a whole number of quarters of a step around the
  // circle. The cosines come from a table in which those of right angles are exactly zero.
  const Real quarter = CountAlong(n, length * 4, 0, 1, ElementType::kFloat64);
  const Real turns = quarter / quarter.Sized(length * 4);
  const Real is_zero = (turns == turns.Like(0.25)) | (turns == turns.Like(0.75));
  const Value table = is_zero.Then(turns.Like(0), (turns * (2 * std::numbers::pi)).Of(Op::kCos))
                          .As(x.element())
                          .value;
  const Exprs i = Variables("i", 4);
  const Expr phase = i[0] * i[2] * (inverse ? -4 : 4) + (i[3] - i[1]) * length;
  const Value matrix = n.Remap(table, {length, shape[2], count, 2}, {Mod(phase, length * 4)});
  const Value product = n.MatMul(n.Reshape(x, {shape[0], length * shape[2]}),
                                 n.Reshape(n.InRowMajor(matrix), {length * shape[2], count * 2}));
  return n.Reshape(product, {shape[0], count, 2});
}

Value Transform(OnnxNode& n, Value x, bool onesided, bool inverse) {
  const Expr& length = x.shape()[1];
  Require(x.shape()[2].value() == 1 || x.shape()[2] == 2,
          "the last axis must have 1 element for real numbers, or 2 for complex ones");
  n.RequireAtMost(1, length, "the transform's length must be positive");
  const Expr count = onesided ? FloorDiv(length, 2) + 1 : length;
  const bool is_short = length.is_constant() && length.value() <= kLongestDirectTransform;
  return (is_short || !n.knowledge().model.has_routines ? TransformDirectly : TransformByRoutine)(
      n, x, count, inverse);
}

// Returns `x` with a fixed size of 1 or 2 on its last axis.
Value WithKnownParts(OnnxNode& n, Value x) {
  return n.Fit(x, Resized(x.shape(), x.rank() - 1, n.Fixed(x.shape().back(), 1, 2)));
}

Value DFT(OnnxNode& n) {
  Require(n.In(0).rank() >= 2,
          "the input needs an axis to transform, and a last axis of 1 or 2 parts");
  const Value x = n.Cast(WithKnownParts(n, n.In(0)), WorkingType(n.In(0)));
  const int64_t rank = x.rank();
  const int64_t axis =
      n.AxesFrom("axis", 2, rank).value_or(Axes{n.opset() >= 20 ? rank - 2 : 1}).at(0);
  Require(axis < rank - 1, "the last axis cannot be transformed");
  const bool inverse = n.Flag("inverse");
  const bool to_real = inverse && n.Flag("onesided");
  const Expr given = x.shape()[axis];
  const Expr length = n.HasInput(1) ? n.SizeIn(n.In(1), false) : (to_real ? given * 2 - 2 : given);
  Axes swap = AxisRange(0, rank);
  std::swap(swap[axis], swap[rank - 2]);
  const Value moved = n.Transpose(x, swap);
  const Exprs outer = Part(moved.shape(), 0, rank - 2);
  Real rows{&n, n.Pad(n.Reshape(moved, {Product(outer), given, x.shape().back()}), Exprs(3),
                      {0, length - given, 0}, n.Scalar(x, 0))};
  if (to_real) {
    // Each frequency stands for its mirror image too, whose real part in the result is the same.
    const Real twice = CountAlong(n, length, 1, 3) * 2;
    const Real is_alone = (twice < 1) | (twice == twice.Sized(length));
    rows = is_alone.Then(rows, (twice < twice.Sized(length)).Then(rows * 2, rows.Like(0)));
  }
  Real y{&n, Transform(n, rows.value, n.Flag("onesided") && !inverse, inverse)};
  if (inverse) y = y / y.Sized(length);
  if (to_real) y = y.At(2, 0);
  return n.Cast(n.Transpose(y.Shaped(Joined({outer, Part(y.value.shape(), 1, 3)})).value, swap),
                n.In(0).element());
}

Value STFT(OnnxNode& n) {
  Value x = n.Cast(n.In(0), WorkingType(n.In(0)));
  if (x.rank() == 2) x = n.Reshape(x, Joined({x.shape(), {1}}));
  Require(x.rank() == 3, "the signal must have rank 3");
  Require(n.HasInput(2) || n.HasInput(3), "it needs a window or a frame length");
  x = WithKnownParts(n, x);
  const Expr step = n.SizeIn(n.In(1), false);
  const Expr length = n.HasInput(2) ? n.In(2).type().elements() : n.SizeIn(n.In(3), false);
  if (n.HasInput(3))
    n.dimensions().RequireEqual(n, n.SizeIn(n.In(3), false), length,
                                "the window's length differs from the frame's");
  n.RequireAtMost(1, step, "the step between frames must be positive");
  n.RequireAtMost(length, x.shape()[1],
                  Cat("a frame of ", n.dimensions().Show(length),
                      " is longer than a signal of shape ", n.Show(n.In(0))));
  const Expr count = FloorDiv(x.shape()[1] - length, step) + 1;
  const Exprs i = Variables("i", 4);
  Value frames =
      n.Remap(x, {x.shape()[0], count, length, x.shape()[2]}, {i[0], i[1] * step + i[2], i[3]});
  if (n.HasInput(2)) frames = n.Mul(frames, n.Reshape(n.Cast(n.In(2), x.element()), {length, 1}));
  const bool onesided = n.Flag("onesided", true);
  const Value y = Transform(n, n.Reshape(frames, {x.shape()[0] * count, length, x.shape()[2]}),
                            onesided, false);
  return n.Cast(n.Reshape(y, {x.shape()[0], count, y.shape()[1], 2}), n.In(0).element());
}

// Each column is a triangle that rises from one edge to the next and falls to the one after.
Value MelWeightMatrix(OnnxNode& n) {
  const Expr bins = n.SizeIn(n.In(0), false);
  const Expr length = n.SizeIn(n.In(1), false);
  const auto number = [&](size_t input) {
    return Real{&n, n.Reshape(n.In(input), {})}.As(ElementType::kFloat64);
  };
  const auto to_mel = [](const Real& hertz) { return (hertz / 700 + 1).Of(Op::kLog); };
  const Real low = to_mel(number(3));
  const Real step = (to_mel(number(4)) - low) / low.Sized(bins + 2);
  const auto edge = [&](double shift) {
    const Real hertz =
        (((CountAlong(n, bins, 1, 2, ElementType::kFloat64) + shift) * step + low).Of(Op::kExp) -
         1) *
        700;
    return (hertz * low.Sized(length + 1) / number(2)).Of(Op::kFloor);
  };
  const Real left = edge(0);
  const Real centre = edge(1);
  const Real right = edge(2);
  const Real at = CountAlong(n, FloorDiv(length, 2) + 1, 0, 2, ElementType::kFloat64);
  const Real slope =
      (at < centre).Then((at - left) / (centre - left), (right - at) / (right - centre));
  return (at == centre)
      .Then(at.Like(1), slope.With(Op::kMax, at.Like(0)))
      .As(ElementTypeOf(n.Int("output_datatype", 1)))
      .value;
}

}  // namespace

std::vector<OpRow> SignalOps() {
  return {{"DFT", DFT, ".kk"}, {"MelWeightMatrix", MelWeightMatrix, "kk"}, {"STFT", STFT, ".k.k"}};
}

}  // namespace kiln::compiler
