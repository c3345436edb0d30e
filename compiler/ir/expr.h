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

namespace kiln {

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
  explicit Expr(const Term& term) : Expr(0, {term}) {}
  Expr(int64_t constant, std::vector<Term> terms);
  static Expr Variable(const std::string& name);
  // An atom exactly as given. FloorDiv and the others below simplify first.
  static Expr Apply(Kind kind, const Expr& left, const Expr& right);

  bool is_constant() const { return terms_ == nullptr; }
  // Throws an unsupported error unless this is a constant.
  int64_t value() const;
  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  // The atom that this expression consists of, or null.
  const Atom* atom() const;
  // The name of the variable that this expression consists of, or null.
  const std::string* variable() const;

  bool Uses(const std::string& variable) const;
  void CollectVariables(std::set<std::string>& names) const;
  std::string ToString() const;

  friend bool operator==(const Expr& a, const Expr& b);

 private:
  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Expr::Atom {
  Kind kind;
  std::string text;  // Identifies the atom. For a variable, its name.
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
Expr Combine(Expr::Kind kind, const Expr& a, const Expr& b);
int64_t CombineConstants(Expr::Kind kind, int64_t a, int64_t b);
Expr Product(std::span<const Expr> factors);

// Rebuilds `expr` with each of its outermost atoms replaced.
Expr MapAtoms(const Expr& expr, const std::function<Expr(const Expr& atom)>& replace);
Expr Substitute(const Expr& expr, const Substitution& values);
Exprs Substitute(const Exprs& exprs, const Substitution& values);
// The sum of the terms that `keep` accepts, without the constant.
Expr TermsWhere(const Expr& expr, const std::function<bool(const Expr& term)>& keep);
// Whether `expr` is `stride * variable` plus terms without the variable.
bool IsLinearIn(const Expr& expr, const std::string& variable, Expr* stride = nullptr);

// The variables prefix0, prefix1 and so on.
Exprs Variables(const std::string& prefix, size_t count);
// Maps prefix0, prefix1 and so on to `values`.
Substitution Bind(const std::string& prefix, const Exprs& values);
std::vector<int64_t> ValuesOf(const Exprs& exprs);

// Row-major offsets and their inverse.
Expr Linearize(const Exprs& index, const Exprs& shape);
Exprs Delinearize(const Expr& offset, const Exprs& shape);

std::ostream& operator<<(std::ostream& out, const Expr& expr);
std::ostream& operator<<(std::ostream& out, const Exprs& exprs);

}  // namespace kiln
