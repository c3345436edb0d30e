#pragma once

#include <map>
#include <string>

#include "compiler/ir/expr.h"

namespace kiln::compiler {

// Inclusive lower and upper bounds of an expression, in terms of dimension symbols.
struct Interval {
  Expr low;
  Expr high;
};

// Bounds and simplifies expressions from the ranges of their variables. A declared variable runs
// from 0 to one below its extent. Any other is a dimension symbol, which is never negative. The
// proofs are conservative: false means "not proved", and the claim may still hold.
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
  // Returns whether 0 <= index < extent can be proved.
  bool ProveWithin(const Expr& index, const Expr& extent) const;

  // Returns an expression that has the same value over these ranges, with as few divisions as can
  // be found.
  Expr Simplify(const Expr& expr) const;
  Exprs Simplify(const Exprs& exprs) const;

 private:
  Interval AtomBounds(const Expr& factor) const;
  Expr SimplifyAtom(const Expr& factor) const;
  Expr SimplifyDivision(Expr::Kind kind, const Expr& a, const Expr& b) const;

  Substitution extents_;
};

// Returns whether a <= b can be proved, for expressions that use only dimension symbols.
bool ProveAtMost(const Expr& a, const Expr& b);

}  // namespace kiln::compiler
