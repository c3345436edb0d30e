#pragma once

#include <map>
#include <string>

#include "compiler/ir/expr.h"

namespace kiln {

// The least and greatest values of an expression, in terms of dimension symbols.
struct Interval {
  Expr low;
  Expr high;
};

// What is known about variables: each declared one runs from 0 to below its extent. Any other is
// a dimension symbol, which is never negative. Answers err on the side of "not proved".
class Ranges {
 public:
  Ranges() = default;
  // Declares prefix0, prefix1 and so on.
  Ranges(const std::string& prefix, const Exprs& extents) : extents_(Bind(prefix, extents)) {}

  void Declare(const std::string& variable, const Expr& extent) { extents_[variable] = extent; }
  bool Declares(const std::string& variable) const { return extents_.contains(variable); }
  const Expr& ExtentOf(const std::string& variable) const { return extents_.at(variable); }

  Interval Bounds(const Expr& expr) const;
  bool ProveAtMost(const Expr& a, const Expr& b) const;
  bool ProveWithin(const Expr& index, const Expr& extent) const;

  // An expression of equal value over these ranges, with as few divisions as can be found.
  Expr Simplify(const Expr& expr) const;
  Exprs Simplify(const Exprs& exprs) const;

 private:
  Interval AtomBounds(const Expr& factor) const;
  Expr SimplifyAtom(const Expr& factor) const;
  Expr SimplifyDivision(Expr::Kind kind, const Expr& a, const Expr& b) const;

  Substitution extents_;
};

// For expressions over dimension symbols alone.
bool ProveAtMost(const Expr& a, const Expr& b);

}  // namespace kiln
