#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"

namespace kiln::compiler {

// IsLess and IsEqual return an expression that is 1 where the condition holds and 0 elsewhere.
// Choose selects between two expressions by such a condition.
Expr IsLess(const Expr& a, const Expr& b);
Expr IsEqual(const Expr& a, const Expr& b);
inline Expr Choose(const Expr& condition, const Expr& yes, const Expr& no) {
  return no + condition * (yes - no);
}

// The name that error messages use for each dimension symbol of a model, by the symbol's number.
using SymbolNames = std::vector<std::string>;

// Tracks what is known about the dimensions at one point of a graph that is being built. What
// cannot be decided at compile time is checked or computed at run time, by nodes that this class
// appends. A region starts with a copy of the enclosing graph's object. All copies share `names`,
// which must outlive them.
class Dimensions {
 public:
  explicit Dimensions(SymbolNames& names) : names_(&names) {}

  // Returns a new dimension symbol. If `name` is empty, messages show the symbol as $N.
  Expr NewSymbol(const std::string& name = "");
  // Formats an expression or a shape for a message, with the model's own names for its symbols.
  std::string Show(const Expr& expr) const;
  std::string Show(const Exprs& shape) const;

  // Returns `expr` simplified with the equalities that have been required so far.
  Expr Normal(const Expr& expr) const;
  // Like Normal, but if the result is long, defines a symbol for it and returns that. `expr` must
  // be a size, because a symbol is never negative.
  Expr Short(Builder& b, const Expr& expr);

  // These append a run-time check, unless the condition is proved to hold. They throw an
  // invalid-input error with `message` if it is proved never to hold.
  void RequireAtMost(Builder& b, const Expr& low, const Expr& high, const std::string& message);
  void RequireEqual(Builder& b, const Expr& x, const Expr& y, const std::string& message);
  // Returns the size that two dimensions broadcast to, and requires that they are compatible.
  Expr Broadcast(Builder& b, const Expr& x, const Expr& y, const std::string& message);

  // Appends nodes that read one element of an int64 tensor at run time, and returns an expression
  // for it. Its magnitude is clamped to 2^40. Unless `may_be_negative`, a negative element reads as
  // 0.
  Expr Read(Builder& b, Value tensor, int64_t position, bool may_be_negative);

 private:
  Expr Define(Builder& b, const Expr& value);

  SymbolNames* names_;
  Substitution equal_;  // Known equalities, keyed by the text of what they replace.
  std::set<std::string> required_;
};

}  // namespace kiln::compiler
