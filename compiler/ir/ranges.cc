#include "compiler/ir/ranges.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace kiln::compiler {
namespace {

using Kind = Expr::Kind;

// An interval of numbers that may be infinite. A long double holds any int64 exactly.
struct Numeric {
  long double low;
  long double high;
};

constexpr long double kUnbounded = std::numeric_limits<long double>::infinity();

Numeric Multiply(Numeric a, Numeric b) {
  const auto times = [](long double x, long double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Numeric NumericBounds(const Expr& expr);

Numeric NumericBounds(const Expr::Atom& atom) {
  if (atom.kind == Kind::kVariable) return {0, kUnbounded};
  const Numeric a = NumericBounds(atom.left);
  const Numeric b = NumericBounds(atom.right);
  if (atom.kind == Kind::kMin) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (atom.kind == Kind::kMax) return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (atom.kind == Kind::kMod) return {0, std::max(b.high, 1.0L) - 1};
  const long double least_divisor = std::max(b.low, 1.0L);
  return {a.low < 0 ? std::floor(a.low / least_divisor) : 0,
          a.high < 0 ? -1 : std::floor(a.high / least_divisor)};
}

Numeric NumericBounds(const Expr& expr) {
  const auto exactly = [](int64_t value) {
    return Numeric{static_cast<long double>(value), static_cast<long double>(value)};
  };
  Numeric sum = exactly(expr.constant());
  for (const Expr::Term& term : expr.terms()) {
    Numeric product = exactly(term.coefficient);
    for (const auto& atom : term.factors) product = Multiply(product, NumericBounds(*atom));
    sum = {sum.low + product.low, sum.high + product.high};
  }
  return sum;
}

// Each level of recursion tries both sides of one min or max. That is exponential, so `depth`
// limits it.
bool ProveNonNegative(const Expr& expr, int depth = 3) {
  if (NumericBounds(expr).low >= 0) return true;
  if (depth == 0) return false;
  for (const Expr::Term& term : expr.terms()) {
    const Expr::Atom& atom = *term.factors[0];
    if (term.factors.size() != 1 || (atom.kind != Kind::kMin && atom.kind != Kind::kMax)) continue;
    const auto holds_with = [&](const Expr& side) {
      return ProveNonNegative(expr - Expr(term) + side * term.coefficient, depth - 1);
    };
    const bool either_will_do = (atom.kind == Kind::kMax) == (term.coefficient > 0);
    return either_will_do ? holds_with(atom.left) || holds_with(atom.right)
                          : holds_with(atom.left) && holds_with(atom.right);
  }
  return false;
}

Interval Multiply(const Interval& a, const Interval& b) {
  if (a.low == a.high && b.low == b.high) return {a.low * b.low, a.low * b.low};
  if (ProveNonNegative(a.low) && ProveNonNegative(b.low)) return {a.low * b.low, a.high * b.high};
  const Exprs corners = {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high};
  return {Min(Min(corners[0], corners[1]), Min(corners[2], corners[3])),
          Max(Max(corners[0], corners[1]), Max(corners[2], corners[3]))};
}

int CountDivisions(const Expr& expr) {
  int count = 0;
  for (const Expr::Term& term : expr.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Kind::kFloorDiv || atom->kind == Kind::kMod) ++count;
    }
  }
  return count;
}

// Undoes Delinearize: x/b*b + x%b is x, and x/b%c*b + x%b is x%(b*c).
Expr Recombine(const Expr& expr) {
  const int divisions = CountDivisions(expr);
  if (divisions < 2) return expr;
  for (const Expr::Term& term : expr.terms()) {
    const auto is_mod = [](const auto& atom) { return atom->kind == Kind::kMod; };
    const auto found = std::ranges::find_if(term.factors, is_mod);
    if (found == term.factors.end()) continue;
    const Expr& x = (*found)->left;
    const Expr& b = (*found)->right;
    const Expr scale = FloorDiv(Expr(term), Expr(Expr::Term{1, {*found}}));
    const Expr others = expr - Expr(term);
    const Expr quotient = FloorDiv(x, b);
    const Expr whole = others + scale * (x - quotient * b);
    if (CountDivisions(whole) < divisions) return Recombine(whole);
    for (const Expr::Term& other : others.terms()) {
      const auto outer = std::ranges::find_if(other.factors, is_mod);
      if (outer == other.factors.end()) continue;
      const Expr& c = (*outer)->right;
      const Expr merged = others + scale * (Mod(x, b * c) - Mod(quotient, c) * b);
      if (CountDivisions(merged) < divisions) return Recombine(merged);
    }
  }
  return expr;
}

}  // namespace

bool ProveAtMost(const Expr& a, const Expr& b) {
  return a.is_constant() && b.is_constant() ? a.value() <= b.value() : ProveNonNegative(b - a);
}

Interval Ranges::AtomBounds(const Expr& factor) const {
  const Expr::Atom& atom = *factor.atom();
  if (atom.kind == Kind::kVariable) {
    const auto found = extents_.find(atom.text);
    return found == extents_.end() ? Interval{factor, factor} : Interval{0, found->second - 1};
  }
  const Interval a = Bounds(atom.left);
  const Interval b = Bounds(atom.right);
  if (a.low == a.high && b.low == b.high) {
    const Expr only = Combine(atom.kind, a.low, b.low);
    return {only, only};
  }
  if (atom.kind == Kind::kMod) return {0, b.high - 1};
  if (atom.kind == Kind::kFloorDiv && b.low != b.high) return {Min(a.low, 0), Max(a.high, 0)};
  return {Combine(atom.kind, a.low, b.low), Combine(atom.kind, a.high, b.high)};
}

Interval Ranges::Bounds(const Expr& expr) const {
  Interval sum{expr.constant(), expr.constant()};
  for (const Expr::Term& term : expr.terms()) {
    Interval product = AtomBounds(Expr(Expr::Term{1, {term.factors[0]}}));
    for (size_t i = 1; i < term.factors.size(); ++i) {
      product = Multiply(product, AtomBounds(Expr(Expr::Term{1, {term.factors[i]}})));
    }
    if (term.coefficient < 0) std::swap(product.low, product.high);
    sum = {sum.low + product.low * term.coefficient, sum.high + product.high * term.coefficient};
  }
  return sum;
}

bool Ranges::ProveAtMost(const Expr& a, const Expr& b) const {
  return ProveNonNegative(Bounds(b - a).low);
}

bool Ranges::ProveWithin(const Expr& index, const Expr& extent) const {
  const Interval bounds = Bounds(index);
  if (ProveNonNegative(bounds.low) && compiler::ProveAtMost(bounds.high + 1, extent)) return true;
  // The outermost part of a fused loop is a quotient, whose divisor may be known only at run time.
  const Expr::Atom* atom = index.atom();
  return atom != nullptr && atom->kind == Kind::kFloorDiv && ProveNonNegative(extent) &&
         ProveWithin(atom->left, extent * atom->right);
}

Expr Ranges::SimplifyDivision(Kind kind, const Expr& a, const Expr& b) const {
  const bool remainder = kind == Kind::kMod;
  if (ProveWithin(a, b)) return remainder ? a : 0;
  if (!b.is_constant()) return Combine(kind, a, b);
  if (const Interval bounds = Bounds(a); FloorDiv(bounds.low, b) == FloorDiv(bounds.high, b)) {
    const Expr quotient = FloorDiv(bounds.low, b);
    return remainder ? a - quotient * b : quotient;
  }
  // With a = high*unit + low, where the unit divides b and low is below it, low never carries.
  for (const Expr::Term& term : a.terms()) {
    const int64_t unit = std::gcd(term.coefficient % b.value(), b.value());
    if (unit == 1 || unit == b.value()) continue;
    const Expr low = Mod(a.constant(), unit) + TermsWhere(a, [&](const Expr& other) {
                       return other.terms()[0].coefficient % unit != 0;
                     });
    if (!ProveWithin(low, unit)) continue;
    const Expr high = SimplifyDivision(kind, FloorDiv(a - low, unit), b.value() / unit);
    return remainder ? high * unit + low : high;
  }
  return Combine(kind, a, b);
}

Expr Ranges::SimplifyAtom(const Expr& factor) const {
  const Expr::Atom& atom = *factor.atom();
  if (atom.kind == Kind::kVariable) {
    const auto found = extents_.find(atom.text);
    return found != extents_.end() && found->second == 1 ? 0 : factor;
  }
  const Expr a = Simplify(atom.left);
  const Expr b = Simplify(atom.right);
  if (atom.kind == Kind::kFloorDiv || atom.kind == Kind::kMod) {
    return SimplifyDivision(atom.kind, a, b);
  }
  if (ProveAtMost(a, b)) return atom.kind == Kind::kMin ? a : b;
  if (ProveAtMost(b, a)) return atom.kind == Kind::kMin ? b : a;
  return Combine(atom.kind, a, b);
}

Expr Ranges::Simplify(const Expr& expr) const {
  if (expr.is_constant()) return expr;
  // Recombine runs before as well as after, because simplifying one half of a quotient and
  // remainder pair would hide the pair.
  return Recombine(MapAtoms(Recombine(expr), [&](const Expr& atom) { return SimplifyAtom(atom); }));
}

Exprs Ranges::Simplify(const Exprs& exprs) const {
  Exprs simplified;
  for (const Expr& expr : exprs) simplified.push_back(Simplify(expr));
  return simplified;
}

}  // namespace kiln::compiler
