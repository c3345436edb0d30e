// Takes apart the scores that attention's softmax reads, and builds its score function from them.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "compiler/ir/builder.h"
#include "compiler/passes/access.h"

namespace kiln::compiler {

// The shape [batch..., queries, keys] of attention's scores. Accesses are in terms of its indices.
struct ScoreFrame {
  explicit ScoreFrame(Exprs extents);

  // Return the names of the index variables of the query and of the key.
  std::string query() const { return Cat("i", shape.size() - 2); }
  std::string key() const { return Cat("i", shape.size() - 1); }
  // An axis of extent 1 counts as used.
  bool UsesQuery(const Access& access) const;
  bool UsesKey(const Access& access) const { return access.Uses(key()); }
  // Returns a view in the frame's shape, but with extent 1 along the axes that are not used.
  Value View(Builder& b, const Access& access) const;

  Exprs shape;
  Ranges ranges;
  Exprs index;  // The variables i0, i1..., with 0 for an axis of extent 1.
};

// The scores as a tree of elementwise operations, with the product of queries and keys as a leaf.
class ScoreTerms {
 public:
  ScoreTerms(const ScoreFrame& frame, const Access& scores);

  // Returns the access of the product, or nothing if the scores are not a function of one that
  // changes about as slowly as it does. Skipping masked keys relies on that.
  std::optional<Access> product() const { return is_smooth_ ? product_ : std::nullopt; }
  // Returns the nodes that lead from the product to the scores.
  const std::set<const Node*>& path() const { return path_; }

  // Returns the score function, in which the product is first multiplied by the scalars `factors`.
  // Appends the operands for its inputs to `operands`. Only what depends on both the query and the
  // key is computed inside, so no operand has to hold a mask for every pair.
  Graph BuildFunction(Builder& b, const Values& factors, Values& operands) const;

 private:
  struct Term {
    Access at;
    std::vector<size_t> operands;  // Empty for a leaf.
    std::optional<Expr> iota;      // For a leaf that is an expression, its value.
    Op op = Op::kCopy;
    bool has_product = false;
    bool uses_query = false;
    bool uses_key = false;
  };
  friend class FunctionBuilder;

  size_t Add(Access at, int depth);
  Term Analyse(const Access& at, int depth);
  Term OfIota(const Access& at);
  bool IsProduct(const Access& at) const;
  bool IsSmooth(const Term& term) const;

  const ScoreFrame& frame_;
  std::vector<Term> terms_;  // The last is the root.
  std::optional<Access> product_;
  std::set<const Node*> path_;
  bool is_smooth_ = true;
};

}  // namespace kiln::compiler
