#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"

namespace kiln {

// Conditions as expressions that are 1 where they hold and 0 elsewhere.
Expr IsLess(const Expr& a, const Expr& b);
Expr IsEqual(const Expr& a, const Expr& b);
inline Expr Choose(const Expr& condition, const Expr& yes, const Expr& no) {
  return no + condition * (yes - no);
}

// How messages name each dimension symbol of a model.
using SymbolNames = std::vector<std::string>;

// What is known of the dimensions at some point of a graph that is being built. It adds the nodes
// that check or work out at run time what is not known before. A region starts with a copy.
class Dimensions {
 public:
  explicit Dimensions(SymbolNames& names) : names_(&names) {}

  // An empty name is made up.
  Expr NewSymbol(const std::string& name = "");
  // With the names that the model uses.
  std::string Show(const Expr& expr) const;
  std::string Show(const Exprs& shape) const;

  // Simplified by the equalities that have been required.
  Expr Normal(const Expr& expr) const;
  // The same, and as a new symbol if it has grown long.
  Expr Short(Builder& b, const Expr& expr);

  // These throw an invalid-input error with `message` if the condition can never hold.
  void RequireAtMost(Builder& b, const Expr& low, const Expr& high, const std::string& message);
  void RequireEqual(Builder& b, const Expr& x, const Expr& y, const std::string& message);
  // The size that two dimensions broadcast to.
  Expr Broadcast(Builder& b, const Expr& x, const Expr& y, const std::string& message);

  // An element of an int64 tensor that is known only at run time, clamped to 2^40 in magnitude.
  Expr Read(Builder& b, Value tensor, int64_t position, bool may_be_negative);

 private:
  Expr Define(Builder& b, const Expr& value);

  SymbolNames* names_;
  Substitution equal_;  // By the text of an atom.
  std::set<std::string> required_;
};

}  // namespace kiln
