// Integer expressions. They are the dimensions of tensors, the index maps of the graph IR and the
// addresses of the loop IR.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <ostream>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace kiln::compiler {

// A polynomial over atoms, kept in one normal form so that equal polynomials compare equal.
// Immutable and cheap to copy. Arithmetic that overflows throws an invalid-input error.
class Expr {
 public:
  enum class Kind : uint8_t { kVariable, kFloorDiv, kMod, kMin, kMax };
  struct Atom;
  using Factors = std::vector<std::shared_ptr<const Atom>>;
  struct Term {
    int64_t coefficient;
    Factors factors;  // Sorted, and never empty.
  };

  Expr(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  explicit Expr(Term term);
  Expr(int64_t constant, std::vector<Term> terms);
  static Expr Variable(const std::string& name);
  // Returns the atom that applies `kind` to `left` and `right`, without simplifying it. FloorDiv
  // and the other functions below simplify first.
  static Expr Apply(Kind kind, const Expr& left, const Expr& right);

  bool is_constant() const { return terms_ == nullptr; }
  // Returns the value of a constant expression. Throws an unsupported error for any other.
  int64_t value() const;
  // Returns the constant term of the polynomial. terms() returns the other terms.
  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  // Returns the atom if this expression is exactly one atom, and null otherwise.
  const Atom* atom() const;
  // Returns the variable's name if this expression is exactly one variable, and null otherwise.
  const std::string* variable() const;

  bool Uses(const std::string& variable) const;
  void CollectVariables(std::set<std::string>& names) const;
  std::string ToString() const;

  friend bool operator==(const Expr& a, const Expr& b);
  friend Expr operator+(const Expr& a, const Expr& b);

 private:
  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

// A factor of a term: a variable, or a division, remainder, minimum or maximum of two expressions.
struct Expr::Atom {
  Kind kind;
  std::string text;  // The printed form, which identifies the atom. For a variable, its name.
  Expr left;
  Expr right;
};

using Exprs = std::vector<Expr>;
using Substitution = std::map<std::string, Expr>;

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
// Division rounds down and the remainder is never negative. A divisor below 1 counts as 1, which
// happens only for the dimensions of empty tensors.
Expr FloorDiv(const Expr& a, const Expr& b);
Expr CeilDiv(const Expr& a, const Expr& b);
Expr Mod(const Expr& a, const Expr& b);
Expr Min(const Expr& a, const Expr& b);
Expr Max(const Expr& a, const Expr& b);
// Calls FloorDiv, Mod, Min or Max, according to `kind`.
Expr Combine(Expr::Kind kind, const Expr& a, const Expr& b);
int64_t CombineConstants(Expr::Kind kind, int64_t a, int64_t b);
Expr Product(std::span<const Expr> factors);

// Rebuilds `expr` with each of its outermost atoms replaced.
Expr MapAtoms(const Expr& expr, const std::function<Expr(const Expr& atom)>& replace);
Expr Substitute(const Expr& expr, const Substitution& values);
Exprs Substitute(const Exprs& exprs, const Substitution& values);
// Returns the sum of the terms that `keep` accepts. The constant term is left out.
Expr TermsWhere(const Expr& expr, const std::function<bool(const Expr& term)>& keep);
// Returns whether `expr` is a multiple of `variable` plus terms that do not use the variable. If
// so, and `stride` is not null, the multiplier is stored in it.
bool IsLinearIn(const Expr& expr, const std::string& variable, Expr* stride = nullptr);

// Returns `count` variables, named prefix0, prefix1 and so on.
Exprs Variables(const std::string& prefix, size_t count);
// Maps prefix0, prefix1 and so on to `values`.
Substitution Bind(const std::string& prefix, const Exprs& values);
// Returns the values of constant expressions. Throws an unsupported error if one is not constant.
std::vector<int64_t> ValuesOf(const Exprs& exprs);

// Linearize returns the row-major offset of `index` within `shape`, and Delinearize is its inverse.
Expr Linearize(const Exprs& index, const Exprs& shape);
Exprs Delinearize(const Expr& offset, const Exprs& shape);

std::ostream& operator<<(std::ostream& out, const Expr& expr);
std::ostream& operator<<(std::ostream& out, const Exprs& exprs);

}  // namespace kiln::compiler
