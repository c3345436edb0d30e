// Operators that work element by element.

#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/operators/element_types.h"
#include "compiler/operators/formula.h"
#include "compiler/operators/op_table.h"

namespace kiln::compiler {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <Op kOp>
Value Direct(OnnxNode& n) {
  return n.Map(kOp, n.inputs());
}

template <Op kOp>
Value Swapped(OnnxNode& n) {
  return n.Map(kOp, {n.In(1), n.In(0)});
}

template <Op kOp>
Value Variadic(OnnxNode& n) {
  Value result;
  for (const Value next : n.inputs()) result = result ? n.Map(kOp, {result, next}) : next;
  return result;
}

// Floor, Ceil and Round leave integers unchanged.
template <Op kOp>
Value Rounding(OnnxNode& n) {
  return IsFloat(n.In(0).element()) ? Direct<kOp>(n) : n.In(0);
}

Value Identity(OnnxNode& n) { return n.Any(0); }
// Unlike the casts that translations add, one that the model asks for always rounds.
Value CastTo(OnnxNode& n, ElementType type, const PackedType* packed) {
  const Value x = n.In(0);
  if (packed != nullptr)
    return RoundTo(n, n.Cast(x, ElementType::kFloat32), *packed,
                   IsFloat(packed->holder) && n.Flag("saturate", true));
  if (!IsHalf(type) || x.element() == type) return n.Cast(x, type);
  return n.Make(Op::kCast, {x}, {type, x.shape()}, {{"rounds", Expr(1)}});
}

Value Cast(OnnxNode& n) {
  const PackedType* packed = PackedTypeOf(n.Int("to"));
  return CastTo(n, packed != nullptr ? packed->holder : ElementTypeOf(n.Int("to")), packed);
}

Value CastLike(OnnxNode& n) { return CastTo(n, n.In(1).element(), n.PackedTypeAt(1)); }

Value BitCast(OnnxNode& n) {
  if (n.PackedTypeAt(0) != nullptr) ElementTypeOf(n.PackedTypeAt(0)->number);
  return n.Make(Op::kBitCast, {n.In(0)}, {ElementTypeOf(n.Int("to")), n.In(0).shape()});
}

Value Affine(OnnxNode& n) {
  return n.Add(n.Mul(n.In(0), n.Parameter("alpha", 1)), n.Parameter("beta", 0));
}

Value ScaledTanh(OnnxNode& n) {
  const Value curve = n.Map(Op::kTanh, {n.Mul(n.In(0), n.Parameter("beta", 1))});
  return n.Mul(curve, n.Parameter("alpha", 1));
}
Value Mean(OnnxNode& n) {
  return n.Div(Variadic<Op::kAdd>(n), n.Scalar(n.In(0), static_cast<double>(n.inputs().size())));
}
Value Reciprocal(OnnxNode& n) { return n.Div(n.Scalar(n.In(0), 1), n.In(0)); }
Value IsNaN(OnnxNode& n) { return n.Map(Op::kNot, {n.Map(Op::kEqual, {n.In(0), n.In(0)})}); }
Value BitShift(OnnxNode& n) {
  return n.Map(n.String("direction", "") == "LEFT" ? Op::kShiftLeft : Op::kShiftRight, n.inputs());
}

Value Positive(OnnxNode& n, Value x) { return n.Less(n.Scalar(x, 0), x); }
Value Negative(OnnxNode& n, Value x) { return n.Less(x, n.Scalar(x, 0)); }
Value Exp(OnnxNode& n, Value x) { return n.Map(Op::kExp, {x}); }
Value OnePlus(OnnxNode& n, Value x) { return n.Add(x, n.Scalar(x, 1)); }
Value ExpMinusOne(OnnxNode& n, Value x) { return n.Sub(Exp(n, x), n.Scalar(x, 1)); }
Value Logistic(OnnxNode& n, Value x) {
  return n.Div(n.Scalar(x, 1), OnePlus(n, Exp(n, n.Map(Op::kNeg, {x}))));
}

Value IsInf(OnnxNode& n) {
  const Value x = n.In(0);
  // A sign that is not to be detected is compared with NaN, which equals no value.
  const auto is = [&](const char* side, double infinity) {
    return n.Map(Op::kEqual, {x, n.Scalar(x, n.Flag(side, true) ? infinity : std::nan(""))});
  };
  return n.Map(Op::kOr, {is("detect_positive", kInfinity), is("detect_negative", -kInfinity)});
}

Value Sign(OnnxNode& n) {
  const Value x = n.In(0);
  return n.Select(Positive(n, x), n.Scalar(x, 1), n.Select(Negative(n, x), n.Scalar(x, -1), x));
}

// Without fmod, the result has the sign of the divisor.
Value Modulo(OnnxNode& n) {
  const Value rest = n.Map(Op::kRem, n.inputs());
  if (n.Flag("fmod")) return rest;
  const Value divisor = n.In(1);
  const Value wrong_sign = n.Select(Negative(n, divisor), Positive(n, rest), Negative(n, rest));
  return n.Select(wrong_sign, n.Add(rest, divisor), rest);
}

// Squares and multiplies, which is exact wherever the result fits. From the exponent 64 on, only
// the bases 0, 1 and -1 have such a result, and with a negative one only the last two give anything
// but 0.
Value IntegerPower(OnnxNode& n) {
  constexpr int kExponentBits = 6;
  Real square{&n, n.In(0)};
  const Real given = Real{&n, n.In(1)}.As(kInt64);
  const Real is_small = (given.Like(0) <= given) & (given < 1 << kExponentBits);
  const Real exponent = is_small.Then(given, (given & given.Like(1)) + ((1 << kExponentBits) - 2));
  const Real vanishes = (given < 0) & (square.Like(1) < square.Of(Op::kAbs));
  Real power = square.Like(1);
  for (int bit = 0; bit < kExponentBits; ++bit, square = square * square)
    power = (exponent & given.Like(1 << bit)).As(ElementType::kBool).Then(power * square, power);
  return vanishes.Then(power.Like(0), power).value;
}

Value Pow(OnnxNode& n) {
  const ElementType base = n.In(0).element();
  if (IsInteger(base) && IsInteger(n.In(1).element())) return IntegerPower(n);
  const ElementType working =
      IsFloat(base) ? (IsHalf(base) ? ElementType::kFloat32 : base) : ElementType::kFloat64;
  return n.Cast(n.Map(Op::kPow, {n.Cast(n.In(0), working), n.Cast(n.In(1), working)}), base);
}

Value Clip(OnnxNode& n) {
  Value x = n.In(0);
  if (n.Has("min") || n.HasInput(1))
    x = n.Map(Op::kMax, {x, n.HasInput(1) ? n.In(1) : n.Parameter("min", 0)});
  if (n.Has("max") || n.HasInput(2))
    x = n.Map(Op::kMin, {x, n.HasInput(2) ? n.In(2) : n.Parameter("max", 0)});
  return x;
}

Value Relu(OnnxNode& n) { return n.Map(Op::kMax, {n.In(0), n.Scalar(n.In(0), 0)}); }
Value Sigmoid(OnnxNode& n) { return Logistic(n, n.In(0)); }
Value Swish(OnnxNode& n) {
  return n.Mul(n.In(0), Logistic(n, n.Mul(n.In(0), n.Parameter("alpha", 1))));
}
Value Softsign(OnnxNode& n) { return n.Div(n.In(0), OnePlus(n, n.Map(Op::kAbs, {n.In(0)}))); }
Value IfNegative(OnnxNode& n, Value value) {
  return n.Select(Negative(n, n.In(0)), value, n.In(0));
}
Value LeakyRelu(OnnxNode& n) { return IfNegative(n, n.Mul(n.In(0), n.Parameter("alpha", 0.01))); }
Value PRelu(OnnxNode& n) { return IfNegative(n, n.Mul(n.In(0), n.In(1))); }
Value Elu(OnnxNode& n) {
  return IfNegative(n, n.Mul(ExpMinusOne(n, n.In(0)), n.Parameter("alpha", 1)));
}

Value Celu(OnnxNode& n) {
  const Value alpha = n.Parameter("alpha", 1);
  return IfNegative(n, n.Mul(ExpMinusOne(n, n.Div(n.In(0), alpha)), alpha));
}

Value Selu(OnnxNode& n) {
  const Value below =
      n.Mul(ExpMinusOne(n, n.In(0)), n.Parameter("alpha", 1.67326319217681884765625));
  return n.Mul(IfNegative(n, below), n.Parameter("gamma", 1.05070102214813232421875));
}

Value ThresholdedRelu(OnnxNode& n) {
  return n.Select(n.Less(n.Parameter("alpha", 1), n.In(0)), n.In(0), n.Scalar(n.In(0), 0));
}

Value Shrink(OnnxNode& n) {
  const Value x =
      n.Cast(n.In(0), IsFloat(n.In(0).element()) ? n.In(0).element() : ElementType::kFloat64);
  const Value bias = n.Scalar(x, n.Real("bias", 0));
  const double lambda = n.Real("lambd", 0.5);
  const Value above = n.Select(n.Less(n.Scalar(x, lambda), x), n.Sub(x, bias), n.Scalar(x, 0));
  return n.Cast(n.Select(n.Less(x, n.Scalar(x, -lambda)), n.Add(x, bias), above),
                n.In(0).element());
}

Value Ramp(OnnxNode& n, double alpha, double beta) {
  const Value x = n.In(0);
  const Value line = n.Add(n.Mul(x, n.Scalar(x, alpha)), n.Scalar(x, beta));
  return n.Map(Op::kMin, {n.Map(Op::kMax, {line, n.Scalar(x, 0)}), n.Scalar(x, 1)});
}

Value HardSigmoid(OnnxNode& n) { return Ramp(n, n.Real("alpha", 0.2), n.Real("beta", 0.5)); }
Value HardSwish(OnnxNode& n) { return n.Mul(n.In(0), Ramp(n, 1.0 / 6, 0.5)); }

// Computes max(x, 0) + log(1 + u) with u = exp(-|x|), which cannot overflow. A small u would be
// rounded away in 1 + u, so the first two terms of the logarithm's series are used instead.
Value Softplus(OnnxNode& n) {
  const Value x = n.In(0);
  const Value u = Exp(n, n.Map(Op::kNeg, {n.Map(Op::kAbs, {x})}));
  const Value small = n.Less(u, n.Scalar(x, x.element() == ElementType::kFloat64 ? 1e-5 : 4e-3));
  const Value series = n.Sub(u, n.Mul(n.Mul(u, u), n.Scalar(x, 0.5)));
  return n.Add(Relu(n), n.Select(small, series, n.Map(Op::kLog, {OnePlus(n, u)})));
}

Value Mish(OnnxNode& n) { return n.Mul(n.In(0), n.Map(Op::kTanh, {Softplus(n)})); }

Value Gelu(OnnxNode& n) {
  const Value x = n.In(0);
  const std::string form = n.String("approximate", "none");
  Require(form == "none" || form == "tanh", "there is no approximation '", form, "'");
  const auto times = [&](Value value, double factor) { return n.Mul(value, n.Scalar(x, factor)); };
  const Value curve =
      form == "none" ? n.Map(Op::kErf, {times(x, 1 / std::numbers::sqrt2)})
                     : n.Map(Op::kTanh, {times(n.Add(x, times(n.Mul(n.Mul(x, x), x), 0.044715)),
                                               std::numbers::sqrt2 * std::numbers::inv_sqrtpi)});
  return n.Mul(times(x, 0.5), OnePlus(n, curve));
}

}  // namespace

std::vector<OpRow> ElementwiseOps() {
  return {
      {"Abs", Direct<Op::kAbs>},
      {"Acos", Direct<Op::kAcos>},
      {"Acosh", Direct<Op::kAcosh>},
      {"Add", Direct<Op::kAdd>},
      {"Affine", Affine},
      {"And", Direct<Op::kAnd>},
      {"Asin", Direct<Op::kAsin>},
      {"Asinh", Direct<Op::kAsinh>},
      {"Atan", Direct<Op::kAtan>},
      {"Atanh", Direct<Op::kAtanh>},
      {"BitCast", BitCast},
      {"BitShift", BitShift},
      {"BitwiseAnd", Direct<Op::kAnd>},
      {"BitwiseNot", Direct<Op::kNot>},
      {"BitwiseOr", Direct<Op::kOr>},
      {"BitwiseXor", Direct<Op::kXor>},
      {"Cast", Cast},
      {"CastLike", CastLike, ".t"},
      {"Ceil", Rounding<Op::kCeil>},
      {"Celu", Celu},
      {"Clip", Clip},
      {"Cos", Direct<Op::kCos>},
      {"Cosh", Direct<Op::kCosh>},
      {"Div", Direct<Op::kDiv>},

      {"Elu", Elu},
      {"Equal", Direct<Op::kEqual>},
      {"Erf", Direct<Op::kErf>},
      {"Exp", Direct<Op::kExp>},
      {"Floor", Rounding<Op::kFloor>},
      {"Gelu", Gelu},
      {"Greater", Swapped<Op::kLess>},
      {"GreaterOrEqual", Swapped<Op::kLessEqual>},
      {"HardSigmoid", HardSigmoid},
      {"HardSwish", HardSwish},
      {"Identity", Identity},
      {"IsInf", IsInf},
      {"IsNaN", IsNaN},
      {"LeakyRelu", LeakyRelu},
      {"Less", Direct<Op::kLess>},
      {"LessOrEqual", Direct<Op::kLessEqual>},
      {"Log", Direct<Op::kLog>},
      {"Max", Variadic<Op::kMax>},
      {"Mean", Mean},
      {"Min", Variadic<Op::kMin>},
      {"Mish", Mish},
      {"Mod", Modulo},
      {"Mul", Direct<Op::kMul>},
      {"Neg", Direct<Op::kNeg>},
      {"Not", Direct<Op::kNot>},
      {"Or", Direct<Op::kOr>},
      {"PRelu", PRelu},
      {"Pow", Pow, ".s"},
      {"Reciprocal", Reciprocal},
      {"Relu", Relu},
      {"Round", Rounding<Op::kRound>},
      {"ScaledTanh", ScaledTanh},
      {"Selu", Selu},
      {"Shrink", Shrink},
      {"Sigmoid", Sigmoid},
      {"Sign", Sign},
      {"Sin", Direct<Op::kSin>},
      {"Sinh", Direct<Op::kSinh>},
      {"Softplus", Softplus},
      {"Softsign", Softsign},
      {"Sqrt", Direct<Op::kSqrt>},
      {"Sub", Direct<Op::kSub>},
      {"Sum", Variadic<Op::kAdd>},
      {"Swish", Swish},
      {"Tan", Direct<Op::kTan>},
      {"Tanh", Direct<Op::kTanh>},
      {"ThresholdedRelu", ThresholdedRelu},
      {"Where", Direct<Op::kSelect>},
      {"Xor", Direct<Op::kXor>},
  };
}

}  // namespace kiln::compiler
