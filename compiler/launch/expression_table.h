#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/ir/expr.h"
#include "protocol/bundle/bundle.capnp.h"

namespace kiln::compiler {

// Turns expressions into the straight-line program that the runtime evaluates.
class ExpressionTable {
 public:
  // Expressions may use the first `symbols` dimension symbols. Add throws an internal error for a
  // later one.
  explicit ExpressionTable(size_t symbols) : symbols_(symbols) {}

  // Adds the lines that compute `expr`, reusing equal ones, and returns the number of the line that
  // holds its value.
  uint32_t Add(const Expr& expr);
  uint32_t size() const { return lines_.size(); }
  // Copies the lines to `out`, which must have size() entries.
  void Write(capnp::List<schema::Expression>::Builder out) const;

 private:
  struct Line {
    schema::Expression::Op op;
    int64_t value;
    uint32_t left;
    uint32_t right;

    friend auto operator<=>(const Line&, const Line&) = default;
  };

  uint32_t AddLine(const Line& line);
  uint32_t AddAtom(const Expr::Atom& atom);

  size_t symbols_;
  std::vector<Line> lines_;
  std::map<Line, uint32_t> numbers_;
};

}  // namespace kiln::compiler
