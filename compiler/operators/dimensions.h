#pragma once

#include <exception>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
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

// Returns the name of a size that the node being built works out at run time.
inline std::string SizeName(const Builder& b) { return "<size from " + b.origin() + ">"; }

// The dimension symbols of a model.
struct SymbolTable {
  std::vector<std::string> names;  // What messages call each symbol, by its number.
  // Maps each symbol that stands for a named dimension of an input to the first of that name.
  Substitution namesakes;
  // Whether two dimensions of one name must be equal wherever they meet. Otherwise they broadcast
  // like any others, and `loose` has the symbols for the results.
  bool names_bind = false;
  std::set<std::string> loose;
  std::optional<Expr> seed;
};

// Thrown if a model's dimensions can be followed only with SymbolTable::names_bind set.
struct NamesMustBind : std::exception {};

// Tracks what is known about the dimensions at one point of a graph that is being built. What
// cannot be decided at compile time is checked or computed at run time, by nodes that this class
// appends. A region starts with a copy of the enclosing graph's object. All copies share `table`,
// which must outlive them.
class Dimensions {
 public:
  explicit Dimensions(SymbolTable& table) : table_(&table) {}

  // Returns a new dimension symbol, which messages call `name`.
  Expr NewSymbol(const std::string& name);
  size_t symbol_count() const { return table_->names.size(); }
  // Returns the symbol from which random operators draw.
  Expr Seed();
  // Replaces each symbol in a text by its name.
  std::string WithNames(const std::string& text) const;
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
  // Prepares for an operator that compares `x` and `y`. Where they would be equal if dimensions of
  // the same name were, it requires those to be equal. Without `equal`, it does so whatever
  // else `x` and `y` are made of.
  void BindNamesakes(Builder& b, const Expr& x, const Expr& y, bool equal = true);
  // Returns `expr` as it would be if dimensions of the same name were equal.
  Expr ByName(const Expr& expr) const { return Substitute(Normal(expr), table_->namesakes); }
  // Records whether `condition` is above zero from here on, as it is inside a branch.
  void Assume(const Expr& condition, bool holds) { assumed_.emplace_back(condition, holds); }
  // Returns whether `condition` is above zero, or nothing if that is known only at run time.
  std::optional<bool> Decided(const Expr& condition) const;
  // Returns the size that two dimensions broadcast to, and requires that they are compatible.
  Expr Broadcast(Builder& b, const Expr& x, const Expr& y, const std::string& message);

  // Appends nodes that read one element of an int64 tensor at run time, and returns an expression
  // for it. Its magnitude is clamped to 2^40. Unless `may_be_negative`, a negative element reads as
  // 0.
  Expr Read(Builder& b, Value tensor, int64_t position, bool may_be_negative);

  // Returns a new symbol that has this value at run time. The compiler does not look behind it.
  Expr Define(Builder& b, const Expr& value);

 private:
  void Equate(Builder& b, const Expr& x, const Expr& y, const std::string& message);

  SymbolTable* table_;
  std::vector<std::pair<Expr, bool>> assumed_;
  Substitution equal_;  // Known equalities, keyed by the text of what they replace.
  std::set<std::string> required_;
};

}  // namespace kiln::compiler
