#include "compiler/ir/expr.h"

#include <algorithm>
#include <compare>
#include <numeric>
#include <optional>
#include <utility>

#include "base/error.h"

namespace kiln::compiler {
namespace {

using Kind = Expr::Kind;
using Term = Expr::Term;

int64_t CheckedAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  Require(!__builtin_add_overflow(a, b, &sum), "a size or an index does not fit in 64 bits");
  return sum;
}

int64_t CheckedMul(int64_t a, int64_t b) {
  int64_t product = 0;
  Require(!__builtin_mul_overflow(a, b, &product), "a size or an index does not fit in 64 bits");
  return product;
}

const std::string& TextOf(const std::shared_ptr<const Expr::Atom>& atom) { return atom->text; }

// Equal atoms are often the same object, which spares comparing their texts.
std::strong_ordering CompareFactors(const Term& a, const Term& b) {
  return std::lexicographical_compare_three_way(
      a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
      [](const auto& x, const auto& y) {
        return x == y ? std::strong_ordering::equal : x->text <=> y->text;
      });
}

bool SameFactors(const Term& a, const Term& b) { return std::is_eq(CompareFactors(a, b)); }

std::string OperandText(const Expr& expr) {
  const bool bare = expr.atom() != nullptr || (expr.is_constant() && expr.constant() >= 0);
  return bare ? expr.ToString() : "(" + expr.ToString() + ")";
}

// A split of a into quotient * b + rest. The quotient takes the terms that b evidently divides.
struct Division {
  Expr quotient;
  Expr rest;
};

Division DivideTerms(const Expr& a, const Expr& b);

size_t CountTerms(const Expr& expr) { return expr.terms().size() + (expr.constant() != 0 ? 1 : 0); }

// Divides by a sum, such as `rows * columns + 1`. A multiple of it is taken out only if all of the
// multiple's terms are there.
Division DivideBySum(const Expr& a, const Expr& b) {
  const Expr leading(std::ranges::max(b.terms(), {}, [](const Term& term) {
    return std::pair(term.coefficient > 0, term.factors.size());
  }));
  Division result{0, a};
  for (const Term& term : a.terms()) {
    const Expr multiple = DivideTerms(Expr(term), leading).quotient;
    if (multiple == 0) continue;
    const Expr rest = result.rest - multiple * b;
    if (CountTerms(rest) + CountTerms(b) == CountTerms(result.rest))
      result = {result.quotient + multiple, rest};
  }
  return result;
}

Division DivideTerms(const Expr& a, const Expr& b) {
  const bool monomial = b.constant() == 0 && b.terms().size() == 1;
  if (!b.is_constant() && !monomial) return a == b ? Division{1, 0} : DivideBySum(a, b);
  const Term divisor = monomial ? b.terms()[0] : Term{b.constant(), {}};
  int64_t whole = monomial ? 0 : CombineConstants(Kind::kFloorDiv, a.constant(), b.constant());
  std::vector<Term> parts;
  for (const Term& term : a.terms()) {
    if (divisor.coefficient < 1 || term.coefficient % divisor.coefficient != 0 ||
        !std::ranges::includes(term.factors, divisor.factors, {}, TextOf, TextOf)) {
      continue;
    }
    Term part{term.coefficient / divisor.coefficient, {}};
    std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(part.factors), {},
                                TextOf, TextOf);
    if (part.factors.empty()) {
      whole = CheckedAdd(whole, part.coefficient);
    } else {
      parts.push_back(std::move(part));
    }
  }
  const Expr quotient(whole, std::move(parts));
  return {quotient, quotient == 0 ? a : a - quotient * b};
}

int64_t CommonFactor(const Expr& a, int64_t divisor) {
  for (const Term& term : a.terms()) divisor = std::gcd(divisor, term.coefficient % divisor);
  return divisor;
}

// Returns the term's atom if it has only one, of `kind` and with a constant divisor, or else null.
const Expr::Atom* WithConstantDivisor(const Term& term, Kind kind) {
  const Expr::Atom& atom = *term.factors[0];
  return term.factors.size() == 1 && atom.kind == kind && atom.right.is_constant() ? &atom
                                                                                   : nullptr;
}

Expr Extreme(Kind kind, const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return CombineConstants(kind, a.value(), b.value());
  if (a - a.constant() == b - b.constant()) {
    return (a.constant() < b.constant()) == (kind == Kind::kMin) ? a : b;
  }
  return a.ToString() > b.ToString() ? Expr::Apply(kind, a, b) : Expr::Apply(kind, b, a);
}

void AppendMultiple(std::vector<Term>& terms, const Expr& expr, int64_t factor) {
  for (const Term& term : expr.terms())
    terms.push_back({CheckedMul(term.coefficient, factor), term.factors});
}

// Returns a + b * factor.
Expr AddMultiple(const Expr& a, const Expr& b, int64_t factor) {
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  std::span<const Term> left = a.terms();
  for (const Term& term : b.terms()) {
    int64_t coefficient = CheckedMul(term.coefficient, factor);
    for (; !left.empty(); left = left.subspan(1)) {
      const std::strong_ordering order = CompareFactors(left[0], term);
      if (std::is_gt(order)) break;
      if (std::is_lt(order)) terms.push_back(left[0]);
      if (std::is_eq(order)) coefficient = CheckedAdd(coefficient, left[0].coefficient);
    }
    if (coefficient != 0) terms.push_back({coefficient, term.factors});
  }
  terms.insert(terms.end(), left.begin(), left.end());
  return {CheckedAdd(a.constant(), CheckedMul(b.constant(), factor)), std::move(terms)};
}

// Rebuilds `expr` with its outermost atoms replaced. An atom for which `replace` returns nothing
// stays, and if all of them stay, nothing is allocated.
template <typename Replace>
Expr ReplaceAtoms(const Expr& expr, const Replace& replace) {
  int64_t constant = expr.constant();
  std::vector<Term> terms;
  bool changed = false;
  for (const Term& term : expr.terms()) {
    std::optional<Expr> product;
    for (auto atom = term.factors.begin(); atom != term.factors.end(); ++atom) {
      std::optional<Expr> value = replace(*atom);
      if (value && value->atom() == atom->get()) value.reset();
      if (product) {
        product = *product * (value ? *value : Expr(Term{1, {*atom}}));
      } else if (value) {
        const bool is_first = atom == term.factors.begin();
        product = is_first ? *value : Expr(Term{1, {term.factors.begin(), atom}}) * *value;
      }
    }
    if (product) {
      if (!std::exchange(changed, true)) terms.assign(expr.terms().data(), &term);
      constant = CheckedAdd(constant, CheckedMul(product->constant(), term.coefficient));
      AppendMultiple(terms, *product, term.coefficient);
    } else if (changed) {
      terms.push_back(term);
    }
  }
  return changed ? Expr(constant, std::move(terms)) : expr;
}

}  // namespace

Expr::Expr(Term term) : constant_(0) {
  if (term.coefficient == 0) return;
  std::vector<Term> terms;
  terms.push_back(std::move(term));
  terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
}

Expr::Expr(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  const auto comes_before = [](const Term& a, const Term& b) {
    return std::is_lt(CompareFactors(a, b));
  };
  // Most lists of terms are in strict order already.
  if (std::ranges::adjacent_find(terms, std::not_fn(comes_before)) != terms.end()) {
    std::ranges::sort(terms, comes_before);
    for (size_t i = 1; i < terms.size(); ++i) {
      if (SameFactors(terms[i - 1], terms[i])) {
        terms[i].coefficient =
            CheckedAdd(std::exchange(terms[i - 1].coefficient, 0), terms[i].coefficient);
      }
    }
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  if (!terms.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
}

Expr Expr::Variable(const std::string& name) {
  return Expr(Term{1, {std::make_shared<const Atom>(Atom{Kind::kVariable, name, 0, 0})}});
}

Expr Expr::Apply(Kind kind, const Expr& left, const Expr& right) {
  std::string text;
  if (kind == Kind::kMin || kind == Kind::kMax) {
    text = (kind == Kind::kMin ? "min(" : "max(") + left.ToString() + ", " + right.ToString() + ")";
  } else {
    text =
        "(" + OperandText(left) + (kind == Kind::kMod ? " % " : " / ") + OperandText(right) + ")";
  }
  return Expr(Term{1, {std::make_shared<const Atom>(Atom{kind, std::move(text), left, right})}});
}

int64_t Expr::value() const {
  if (!is_constant()) {
    throw Unsupported("the dimension ", *this, " must be fixed here; use --shape or --dim");
  }
  return constant_;
}

std::span<const Term> Expr::terms() const {
  return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>();
}

const Expr::Atom* Expr::atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

const std::string* Expr::variable() const {
  const Atom* only = atom();
  return only != nullptr && only->kind == Kind::kVariable ? &only->text : nullptr;
}

bool Expr::Uses(const std::string& variable) const {
  for (const Term& term : terms()) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Kind::kVariable ? atom->text == variable
                                        : atom->left.Uses(variable) || atom->right.Uses(variable)) {
        return true;
      }
    }
  }
  return false;
}

void Expr::CollectVariables(std::set<std::string>& names) const {
  for (const Term& term : terms()) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Kind::kVariable) names.insert(atom->text);
      atom->left.CollectVariables(names);
      atom->right.CollectVariables(names);
    }
  }
}

std::string Expr::ToString() const {
  std::string text;
  const auto append = [&](int64_t number, const Factors& factors) {
    std::string digits = std::to_string(number);
    if (number < 0) digits.erase(0, 1);
    if (!text.empty()) text += number < 0 ? " - " : " + ";
    if (text.empty() && number < 0) text += "-";
    for (const auto& atom : factors) text += (&atom == factors.data() ? "" : "*") + atom->text;
    if (factors.empty() || digits != "1") text += (factors.empty() ? "" : "*") + digits;
  };
  for (const Term& term : terms()) append(term.coefficient, term.factors);
  if (constant_ != 0 || text.empty()) append(constant_, {});
  return text;
}

bool operator==(const Expr& a, const Expr& b) {
  return a.constant_ == b.constant_ &&
         (a.terms_ == b.terms_ ||
          std::ranges::equal(a.terms(), b.terms(), [](const Term& x, const Term& y) {
            return x.coefficient == y.coefficient && SameFactors(x, y);
          }));
}

Expr operator+(const Expr& a, const Expr& b) {
  if (!a.is_constant() && !b.is_constant()) return AddMultiple(a, b, 1);
  Expr sum = a.is_constant() ? b : a;
  sum.constant_ = CheckedAdd(a.constant_, b.constant_);
  return sum;
}

Expr operator-(const Expr& a, const Expr& b) {
  return b.is_constant() ? a + CheckedMul(b.constant(), -1) : AddMultiple(a, b, -1);
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return CheckedMul(a.constant(), b.constant());
  if (a.is_constant()) return b * a;
  if (b.is_constant()) return b.constant() == 1 ? a : AddMultiple(0, a, b.constant());
  std::vector<Term> terms;
  for (const Term& y : b.terms())
    terms.push_back({CheckedMul(y.coefficient, a.constant()), y.factors});
  for (const Term& x : a.terms()) {
    terms.push_back({CheckedMul(x.coefficient, b.constant()), x.factors});
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back(CheckedMul(x.coefficient, y.coefficient), Expr::Factors());
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), {}, TextOf,
                         TextOf);
    }
  }
  return {CheckedMul(a.constant(), b.constant()), std::move(terms)};
}

int64_t CombineConstants(Kind kind, int64_t a, int64_t b) {
  if (kind == Kind::kMin) return std::min(a, b);
  if (kind == Kind::kMax) return std::max(a, b);
  b = std::max<int64_t>(b, 1);
  const int64_t rest = a % b;
  if (kind == Kind::kMod) return rest < 0 ? rest + b : rest;
  return a / b - (rest < 0 ? 1 : 0);
}

Expr FloorDiv(const Expr& a, const Expr& b) {
  if (b.is_constant() && b.value() <= 1) return a;
  const auto [quotient, rest] = DivideTerms(a, b);
  if (rest == 0 || (rest.is_constant() && b.is_constant())) return quotient;
  if (!b.is_constant()) return quotient + Expr::Apply(Kind::kFloorDiv, rest, b);
  if (const int64_t common = CommonFactor(rest, b.value()); common > 1) {
    return quotient + FloorDiv(FloorDiv(rest, common), b.value() / common);
  }
  for (const Term& term : rest.terms()) {
    const Expr::Atom* inner = WithConstantDivisor(term, Kind::kFloorDiv);
    if (inner != nullptr && term.coefficient == 1) {
      return quotient +
             FloorDiv(inner->left + (rest - Expr(term)) * inner->right, inner->right * b);
    }
  }
  if (const Expr::Atom* inner = rest.atom(); inner != nullptr && inner->kind == Kind::kMod &&
                                             inner->right.is_constant() &&
                                             Mod(inner->right, b) == 0) {
    return quotient + Mod(FloorDiv(inner->left, b), FloorDiv(inner->right, b));
  }
  return quotient + Expr::Apply(Kind::kFloorDiv, rest, b);
}

Expr CeilDiv(const Expr& a, const Expr& b) { return FloorDiv(a + b - 1, b); }

Expr Mod(const Expr& a, const Expr& b) {
  if (b.is_constant() && b.value() <= 1) return 0;
  Expr rest = DivideTerms(a, b).rest;
  if (rest == 0 || (rest.is_constant() && b.is_constant())) return rest;
  if (!b.is_constant()) return Expr::Apply(Kind::kMod, rest, b);
  if (const int64_t common = CommonFactor(rest, b.value()); common > 1) {
    return Mod(FloorDiv(rest, common), b.value() / common) * common + rest.constant() % common;
  }
  for (const Term& term : rest.terms()) {
    const Expr::Atom* inner = WithConstantDivisor(term, Kind::kMod);
    if (inner != nullptr && Mod(inner->right * term.coefficient, b) == 0) {
      return Mod(rest - Expr(term) + inner->left * term.coefficient, b);
    }
  }
  return Expr::Apply(Kind::kMod, rest, b);
}

Expr Min(const Expr& a, const Expr& b) { return Extreme(Kind::kMin, a, b); }
Expr Max(const Expr& a, const Expr& b) { return Extreme(Kind::kMax, a, b); }

Expr Combine(Kind kind, const Expr& a, const Expr& b) {
  if (kind == Kind::kFloorDiv) return FloorDiv(a, b);
  return kind == Kind::kMod ? Mod(a, b) : Extreme(kind, a, b);
}

Expr Product(std::span<const Expr> factors) {
  return std::accumulate(factors.begin(), factors.end(), Expr(1), std::multiplies<>());
}

Expr MapAtoms(const Expr& expr, const std::function<Expr(const Expr&)>& replace) {
  if (expr.atom() != nullptr) return replace(expr);
  return ReplaceAtoms(expr, [&](const std::shared_ptr<const Expr::Atom>& atom) {
    return std::optional(replace(Expr(Term{1, {atom}})));
  });
}

Expr Substitute(const Expr& expr, const Substitution& values) {
  if (expr.is_constant() || values.empty()) return expr;
  return ReplaceAtoms(
      expr, [&](const std::shared_ptr<const Expr::Atom>& atom) -> std::optional<Expr> {
        if (atom->kind == Kind::kVariable) {
          const auto found = values.find(atom->text);
          return found == values.end() ? std::nullopt : std::optional(found->second);
        }
        const Expr left = Substitute(atom->left, values);
        const Expr right = Substitute(atom->right, values);
        if (left == atom->left && right == atom->right) return std::nullopt;
        return Combine(atom->kind, left, right);
      });
}

Exprs Substitute(const Exprs& exprs, const Substitution& values) {
  Exprs result;
  for (const Expr& expr : exprs) result.push_back(Substitute(expr, values));
  return result;
}

Expr TermsWhere(const Expr& expr, const std::function<bool(const Expr&)>& keep) {
  std::vector<Term> terms;
  for (const Term& term : expr.terms()) {
    if (keep(Expr(term))) terms.push_back(term);
  }
  return {0, std::move(terms)};
}

bool IsLinearIn(const Expr& expr, const std::string& variable, Expr* stride) {
  if (!expr.Uses(variable)) {
    if (stride != nullptr) *stride = 0;
    return true;
  }
  const Expr part = TermsWhere(expr, [&](const Expr& term) { return term.Uses(variable); });
  const auto [quotient, rest] = DivideTerms(part, Expr::Variable(variable));
  if (stride != nullptr) *stride = quotient;
  return rest == 0 && !quotient.Uses(variable);
}

Exprs Variables(const std::string& prefix, size_t count) {
  Exprs variables;
  for (size_t i = 0; i < count; ++i)
    variables.push_back(Expr::Variable(prefix + std::to_string(i)));
  return variables;
}

Substitution Bind(const std::string& prefix, const Exprs& values) {
  Substitution bound;
  for (size_t i = 0; i < values.size(); ++i) bound[prefix + std::to_string(i)] = values[i];
  return bound;
}

std::vector<int64_t> ValuesOf(const Exprs& exprs) {
  std::vector<int64_t> values;
  for (const Expr& expr : exprs) values.push_back(expr.value());
  return values;
}

Expr Linearize(const Exprs& index, const Exprs& shape) {
  Expr offset;
  for (size_t d = 0; d < shape.size(); ++d) offset = offset * shape[d] + index[d];
  return offset;
}

Exprs Delinearize(const Expr& offset, const Exprs& shape) {
  Exprs index(shape.size());
  const size_t outermost =
      std::ranges::find_if(shape, [](const Expr& d) { return d != 1; }) - shape.begin();
  Expr stride = 1;
  for (size_t d = shape.size(); d-- > outermost;) {
    index[d] = FloorDiv(offset, stride);
    if (d != outermost) index[d] = Mod(index[d], shape[d]);
    stride = stride * shape[d];
  }
  return index;
}

std::ostream& operator<<(std::ostream& out, const Expr& expr) { return out << expr.ToString(); }

std::ostream& operator<<(std::ostream& out, const Exprs& exprs) {
  return out << '[' << Join(exprs) << ']';
}

}  // namespace kiln::compiler
