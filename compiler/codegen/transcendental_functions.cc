// Vector code for the float32 functions that models use less often than those of
// float_functions.cc. The polynomials are Taylor series.

#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/codegen/emit_control.h"
#include "compiler/codegen/emit_math.h"

namespace kiln::compiler {
namespace {

// Beyond this, reducing an angle takes more digits of pi than two doubles hold.
constexpr double kLargestReducedAngle = 0x1p26;
constexpr double kRestOfPi = 1.2246467991473532e-16;
// These are so few digits of pi that their product with a count of half turns is exact.
constexpr double kShortPi = 0x1.921fb5p1;
// Adding this to a double rounds it to an integer, and leaves that in the low bits.
constexpr double kDoubleShifter = 0x1.8p52;
constexpr int kDoubleMantissaBits = 52;

}  // namespace

using llvm::Value;

Value* MathEmitter::OrLibrary(Value* unusual, Value* usual, Op op, Value* x, Value* y) {
  Value* any = unusual->getType()->isVectorTy() ? b_.CreateOrReduce(unusual) : unusual;
  return EmitChoice(
      b_, any, [&] { return b_.CreateSelect(unusual, CallLibrary(op, x, y), usual); },
      [&] { return usual; });
}

// Returns sin(x + half_turns * pi). The angle is reduced to [-pi/2, pi/2] in double precision.
Value* MathEmitter::Sine(Value* x, double half_turns) {
  Value* wide = b_.CreateFPExt(x, Lanes(x, b_.getDoubleTy()));
  Value* turns = MultiplyAdd(wide, Real(wide, std::numbers::inv_pi), Real(wide, half_turns));
  Value* shifted = b_.CreateFAdd(turns, Real(wide, kDoubleShifter));
  Value* whole = b_.CreateFSub(shifted, Real(wide, kDoubleShifter));
  if (half_turns != 0) whole = b_.CreateFSub(whole, Real(wide, half_turns));
  // Without a fused multiply-add each product is rounded, so pi is taken off in shorter parts.
  const double first = target_.has_fma ? std::numbers::pi : kShortPi;
  Value* reduced = wide;
  for (const double part : {first, std::numbers::pi - first, kRestOfPi})
    if (part != 0) reduced = MultiplyAdd(whole, Real(wide, -part), reduced);
  Value* r = b_.CreateFPTrunc(reduced, x->getType());
  Value* sine = b_.CreateFMul(
      r, Polynomial(b_.CreateFMul(r, r), {1, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880,
                                          -1.0 / 39916800, 1.0 / 6227020800}));
  llvm::Type* integers = Lanes(x, b_.getInt32Ty());
  Value* sign = b_.CreateShl(
      b_.CreateTrunc(b_.CreateBitCast(shifted, Lanes(x, b_.getInt64Ty())), integers), 31);
  sine = OnFloats(Op::kMin, OnFloats(Op::kMax, sine, Real(x, -1)), Real(x, 1));
  return b_.CreateBitCast(b_.CreateXor(b_.CreateBitCast(sine, integers), sign), x->getType());
}

// The argument is moved to within tan(pi/8) of zero, by taking pi/4 or pi/2 off the result.
Value* MathEmitter::Atan(Value* x) {
  Value* size = OnFloats(Op::kAbs, x, x);
  Value* large = b_.CreateFCmpOGT(size, Real(x, std::numbers::sqrt2 + 1));
  Value* middle = b_.CreateFCmpOGT(size, Real(x, std::numbers::sqrt2 - 1));
  const auto pick = [&](Value* if_large, Value* if_middle, Value* otherwise) {
    return b_.CreateSelect(large, if_large, b_.CreateSelect(middle, if_middle, otherwise));
  };
  Value* top = pick(Real(x, -1), b_.CreateFSub(size, Real(x, 1)), size);
  Value* r = b_.CreateFDiv(top, pick(size, b_.CreateFAdd(size, Real(x, 1)), Real(x, 1)));
  Value* series = Polynomial(b_.CreateFMul(r, r), {1, -1.0 / 3, 1.0 / 5, -1.0 / 7, 1.0 / 9,
                                                   -1.0 / 11, 1.0 / 13, -1.0 / 15});
  return b_.CreateCopySign(
      MultiplyAdd(r, series,
                  pick(Real(x, std::numbers::pi / 2), Real(x, std::numbers::pi / 4), Real(x, 0))),
      x);
}

// The quotient makes up for the rounding of 1 + x.
Value* MathEmitter::LogOfOnePlus(Value* x) {
  Value* sum = b_.CreateFAdd(x, Real(x, 1));
  Value* kept = b_.CreateFSub(sum, Real(x, 1));
  Value* ratio = b_.CreateSelect(b_.CreateFCmpOEQ(kept, x), Real(x, 1), b_.CreateFDiv(x, kept));
  return b_.CreateSelect(b_.CreateFCmpOEQ(sum, Real(x, 1)), x, b_.CreateFMul(Log(sum), ratio));
}

// The exponential is the product of two halves, because it overflows a little before the result
// does.
Value* MathEmitter::Hyperbolic(Op op, Value* x) {
  Value* size = OnFloats(Op::kAbs, x, x);
  Value* root = Exp(b_.CreateFMul(size, Real(x, 0.5)));
  Value* rising = b_.CreateFMul(b_.CreateFMul(root, Real(x, 0.5)), root);
  Value* falling = b_.CreateFDiv(Real(x, 0.25), rising);
  if (op == Op::kCosh) return b_.CreateFAdd(rising, falling);
  Value* series = b_.CreateFMul(
      size, Polynomial(b_.CreateFMul(x, x),
                       {1, 1.0 / 6, 1.0 / 120, 1.0 / 5040, 1.0 / 362880, 1.0 / 39916800}));
  return b_.CreateCopySign(
      b_.CreateSelect(b_.CreateFCmpOLT(size, Real(x, 1)), series, b_.CreateFSub(rising, falling)),
      x);
}

Value* MathEmitter::InverseHyperbolic(Op op, Value* x) {
  Value* one = Real(x, 1);
  Value* size = OnFloats(Op::kAbs, x, x);
  if (op == Op::kAtanh) {
    Value* ratio = b_.CreateFDiv(b_.CreateFAdd(size, size), b_.CreateFSub(one, size));
    return b_.CreateCopySign(b_.CreateFMul(LogOfOnePlus(ratio), Real(x, 0.5)), x);
  }
  const auto root_of = [&](Value* value) { return OnFloats(Op::kSqrt, value, value); };
  Value* square = b_.CreateFMul(x, x);
  Value* above = b_.CreateFSub(size, one);
  Value* excess =
      op == Op::kAsinh
          ? b_.CreateFAdd(
                size,
                b_.CreateFDiv(square, b_.CreateFAdd(one, root_of(b_.CreateFAdd(square, one)))))
          : b_.CreateFAdd(above, root_of(b_.CreateFMul(above, b_.CreateFAdd(size, one))));
  // Where the square might overflow, both functions are log(2 x).
  Value* large = b_.CreateFCmpOGT(size, Real(x, 0x1p30));
  Value* result = b_.CreateFAdd(LogOfOnePlus(b_.CreateSelect(large, size, excess)),
                                b_.CreateSelect(large, Real(x, std::numbers::ln2), Real(x, 0)));
  return op == Op::kAsinh
             ? b_.CreateCopySign(result, x)
             : b_.CreateSelect(b_.CreateFCmpOLT(x, one), Real(x, std::nan("")), result);
}

// exp(y log |x|) in double precision, so that a result that a float32 can hold comes out exactly.
Value* MathEmitter::Pow(Value* x, Value* y) {
  const double infinity = std::numeric_limits<double>::infinity();
  llvm::Type* doubles = Lanes(x, b_.getDoubleTy());
  llvm::Type* words = Lanes(x, b_.getInt64Ty());
  Value* size = OnFloats(Op::kAbs, x, x);
  Value* wide = b_.CreateFPExt(size, doubles);
  Value* bits = b_.CreateBitCast(wide, words);
  Value* exponent = b_.CreateAShr(
      b_.CreateSub(bits, b_.CreateBitCast(Real(wide, 1 / std::numbers::sqrt2), words)),
      kDoubleMantissaBits);
  Value* m =
      b_.CreateBitCast(b_.CreateSub(bits, b_.CreateShl(exponent, kDoubleMantissaBits)), doubles);
  Value* below = b_.CreateFSub(m, Real(wide, 1));
  Value* s = b_.CreateFDiv(below, b_.CreateFAdd(m, Real(wide, 1)));
  Value* series = b_.CreateFMul(s, Polynomial(b_.CreateFMul(s, s), {2, 2.0 / 3, 2.0 / 5, 2.0 / 7,
                                                                    2.0 / 9, 2.0 / 11, 2.0 / 13}));
  Value* log =
      MultiplyAdd(b_.CreateSIToFP(b_.CreateTrunc(exponent, Lanes(x, b_.getInt32Ty())), doubles),
                  Real(wide, std::numbers::ln2), series);
  log = b_.CreateSelect(b_.CreateFCmpOEQ(wide, Real(wide, 0)), Real(wide, -0x1p200), log);
  Value* t = b_.CreateFMul(log, b_.CreateFPExt(y, doubles));
  t = OnFloats(Op::kMin, OnFloats(Op::kMax, t, Real(wide, -200)), Real(wide, 200));
  Value* shifted = MultiplyAdd(t, Real(wide, std::numbers::log2e), Real(wide, kDoubleShifter));
  Value* r = MultiplyAdd(b_.CreateFSub(shifted, Real(wide, kDoubleShifter)),
                         Real(wide, -std::numbers::ln2), t);
  Value* power = Polynomial(r, {1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040,
                                1.0 / 40320, 1.0 / 362880});
  Value* scaled = b_.CreateAdd(b_.CreateBitCast(power, words),
                               b_.CreateShl(b_.CreateBitCast(shifted, words), kDoubleMantissaBits));
  Value* result = b_.CreateFPTrunc(b_.CreateBitCast(scaled, doubles), x->getType());

  const auto is_whole = [&](Value* value) {
    return b_.CreateFCmpOEQ(OnFloats(Op::kFloor, value, value), value);
  };
  Value* is_even = is_whole(b_.CreateFMul(y, Real(y, 0.5)));
  Value* of_fraction =
      b_.CreateSelect(b_.CreateFCmpOLT(x, Real(x, 0)), Real(x, std::nan("")), result);
  result = b_.CreateSelect(
      is_whole(y), b_.CreateSelect(is_even, result, b_.CreateCopySign(result, x)), of_fraction);
  Value* special = b_.CreateFCmpUEQ(size, Real(x, infinity));
  return OrLibrary(
      b_.CreateOr(special, b_.CreateFCmpUEQ(OnFloats(Op::kAbs, y, y), Real(x, infinity))), result,
      Op::kPow, x, y);
}

Value* MathEmitter::Transcendental(Op op, Value* x, Value* y) {
  switch (op) {
    case Op::kSin:
    case Op::kCos:
    case Op::kTan: {
      Value* usual = Sine(x, op == Op::kCos ? 0.5 : 0);
      if (op == Op::kTan) usual = b_.CreateFDiv(usual, Sine(x, 0.5));
      return OrLibrary(b_.CreateFCmpOGT(OnFloats(Op::kAbs, x, x), Real(x, kLargestReducedAngle)),
                       usual, op, x, x);
    }
    case Op::kAtan:
      return Atan(x);
    case Op::kAsin:
    case Op::kAcos: {
      Value* below = b_.CreateFSub(Real(x, 1), x);
      Value* above = b_.CreateFAdd(Real(x, 1), x);
      Value* square = op == Op::kAsin ? b_.CreateFMul(below, above) : b_.CreateFDiv(below, above);
      Value* root = OnFloats(Op::kSqrt, square, square);
      return op == Op::kAsin ? Atan(b_.CreateFDiv(x, root)) : b_.CreateFMul(Atan(root), Real(x, 2));
    }
    case Op::kSinh:
    case Op::kCosh:
      return Hyperbolic(op, x);
    case Op::kAsinh:
    case Op::kAcosh:
    case Op::kAtanh:
      return InverseHyperbolic(op, x);
    case Op::kPow:
      return Pow(x, y);
    default:
      return CallLibrary(op, x, y);
  }
}

}  // namespace kiln::compiler
