#include "compiler/launch/expression_table.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "compiler/ir/graph.h"

namespace kiln::compiler {

using Operation = schema::Expression::Op;

uint32_t ExpressionTable::AddLine(const Line& line) {
  const auto [entry, is_new] = numbers_.try_emplace(line, lines_.size());
  if (is_new) lines_.push_back(line);
  return entry->second;
}

uint32_t ExpressionTable::AddAtom(const Expr::Atom& atom) {
  const auto binary = [&](Operation op) {
    return AddLine({op, 0, Add(atom.left), Add(atom.right)});
  };
  switch (atom.kind) {
    case Expr::Kind::kFloorDiv:
      return binary(Operation::FLOOR_DIV);
    case Expr::Kind::kMod:
      return binary(Operation::MOD);
    case Expr::Kind::kMin:
      return binary(Operation::MIN);
    case Expr::Kind::kMax:
      return binary(Operation::MAX);
    case Expr::Kind::kVariable:
      break;
  }
  const size_t symbol = SymbolNumber(atom.text);
  if (symbol >= symbols_) throw Internal("nothing gives the dimension ", atom.text);
  return AddLine({Operation::SYMBOL, static_cast<int64_t>(symbol)});
}

uint32_t ExpressionTable::Add(const Expr& expr) {
  if (const Expr::Atom* atom = expr.atom()) return AddAtom(*atom);
  if (expr.is_constant()) return AddLine({Operation::CONSTANT, expr.constant()});
  std::optional<uint32_t> sum;
  const auto combine = [&](Operation op, std::optional<uint32_t> left, uint32_t right) {
    return left ? AddLine({op, 0, *left, right}) : right;
  };
  for (const Expr::Term& term : expr.terms()) {
    std::optional<uint32_t> product;
    for (const auto& atom : term.factors)
      product = combine(Operation::MUL, product, AddAtom(*atom));
    if (term.coefficient != 1) product = combine(Operation::MUL, product, Add(term.coefficient));
    sum = combine(Operation::ADD, sum, product.value_or(0));
  }
  return expr.constant() == 0 ? sum.value_or(0)
                              : combine(Operation::ADD, sum, Add(expr.constant()));
}

void ExpressionTable::Write(capnp::List<schema::Expression>::Builder out) const {
  for (uint32_t i = 0; i < lines_.size(); ++i) {
    out[i].setOp(lines_[i].op);
    out[i].setValue(lines_[i].value);
    out[i].setLeft(lines_[i].left);
    out[i].setRight(lines_[i].right);
  }
}

}  // namespace kiln::compiler
