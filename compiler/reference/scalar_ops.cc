#include "compiler/reference/scalar_ops.h"

#include <algorithm>
#include <cmath>

namespace kiln::compiler {
namespace {

double OnReals(Op op, double a, double b) {
  switch (op) {
    case Op::kNeg:
      return -a;
    case Op::kAbs:
      return std::abs(a);
    case Op::kFloor:
      return std::floor(a);
    case Op::kCeil:
      return std::ceil(a);
    case Op::kRound:
      return std::nearbyint(a);
    case Op::kSqrt:
      return std::sqrt(a);
    case Op::kExp:
      return std::exp(a);
    case Op::kLog:
      return std::log(a);
    case Op::kErf:
      return std::erf(a);
    case Op::kTanh:
      return std::tanh(a);
    case Op::kSin:
      return std::sin(a);
    case Op::kCos:
      return std::cos(a);
    case Op::kTan:
      return std::tan(a);
    case Op::kAsin:
      return std::asin(a);
    case Op::kAcos:
      return std::acos(a);
    case Op::kAtan:
      return std::atan(a);
    case Op::kSinh:
      return std::sinh(a);
    case Op::kCosh:
      return std::cosh(a);
    case Op::kAsinh:
      return std::asinh(a);
    case Op::kAcosh:
      return std::acosh(a);
    case Op::kAtanh:
      return std::atanh(a);
    case Op::kAdd:
      return a + b;
    case Op::kSub:
      return a - b;
    case Op::kMul:
      return a * b;
    case Op::kDiv:
      return a / b;
    case Op::kRem:
      return std::fmod(a, b);
    case Op::kPow:
      return std::pow(a, b);
    case Op::kMin:
      return std::isnan(b) ? b : std::min(a, b);
    case Op::kMax:
      return std::isnan(b) ? b : std::max(a, b);
    default:
      throw Internal("the evaluator has no ", op, " on floats");
  }
}

// This type is wide enough that no operation on signed or unsigned 64-bit values overflows, except
// for multiplication and shifts.
using Wide = __int128;

Wide OnIntegers(Op op, int bits, Wide a, Wide b) {
  switch (op) {
    case Op::kNeg:
      return -a;
    case Op::kAbs:
      return a < 0 ? -a : a;
    case Op::kNot:
      return bits == 1 ? 1 - a : ~a;
    case Op::kAdd:
      return a + b;
    case Op::kSub:
      return a - b;
    case Op::kMul:
      return Wide{static_cast<uint64_t>(a)} * static_cast<int64_t>(b);
    case Op::kDiv:
      return b == 0 ? 0 : a / b;
    case Op::kRem:
      return b == 0 ? 0 : a % b;
    case Op::kMin:
      return std::min(a, b);
    case Op::kMax:
      return std::max(a, b);
    case Op::kAnd:
      return a & b;
    case Op::kOr:
      return a | b;
    case Op::kXor:
      return a ^ b;
    case Op::kShiftLeft:
      return b < 0 || b >= bits ? 0 : a << b;
    case Op::kShiftRight:
      return b < 0 || b >= bits ? 0 : a >> b;
    default:
      throw Internal("the evaluator has no ", op, " on integers");
  }
}

template <typename Number>
Element Compare(Op op, Number a, Number b) {
  const bool holds = (op != Op::kLess && a == b) || (op != Op::kEqual && a < b);
  return {.integer = holds ? 1 : 0};
}

}  // namespace

Element ApplyMap(Op op, ElementType type, Element a, Element b) {
  if (op == Op::kCopy) return a;
  const bool comparison = op == Op::kEqual || op == Op::kLess || op == Op::kLessEqual;
  if (IsFloat(type)) {
    return comparison ? Compare(op, a.real, b.real) : Element{.real = OnReals(op, a.real, b.real)};
  }
  const auto widen = [&](Element value) {
    return IsSigned(type) ? Wide{value.integer} : Wide{static_cast<uint64_t>(value.integer)};
  };
  if (comparison) return Compare(op, widen(a), widen(b));
  const int bits = type == ElementType::kBool ? 1 : 8 * BytesOf(type);
  return FromInteger(type, static_cast<int64_t>(OnIntegers(op, bits, widen(a), widen(b))));
}

Element CastElement(ElementType from, ElementType to, Element value) {
  if (from == ElementType::kUint64 && to == ElementType::kFloat32) {
    return {.real = static_cast<float>(static_cast<uint64_t>(value.integer))};
  }
  if (IsFloat(from) || (from == ElementType::kUint64 && IsFloat(to))) {
    return FromReal(to, ToReal(from, value));
  }
  return FromInteger(to, value.integer);
}

}  // namespace kiln::compiler
