#include "fusion/canonical_form.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/ir/ranges.h"
#include "compiler/ir/verify.h"

namespace kiln::fusion {

namespace {

using compiler::Expr;
using compiler::Exprs;

// Renames the sizes in one group, in the order in which they first appear.
class SizeRenamer {
 public:
  // With `compound`, a division, remainder, minimum or maximum in a dimension gets a symbol too.
  SizeRenamer(const compiler::Graph& region, bool compound) {
    for (const auto& node : region.nodes) {
      for (const Expr& size : compound ? node->type().shape : Exprs()) NoteParts(size);
    }
  }

  const Exprs& dimensions() const { return dimensions_; }

  Expr Rename(const Expr& expr) {
    return compiler::MapAtoms(expr, [&](const Expr& factor) {
      const Expr::Atom& atom = *factor.atom();
      const auto part = shifts_.find(atom.text);
      if (part == shifts_.end() && !atom.text.starts_with('$')) {
        if (atom.kind == Expr::Kind::kVariable) return factor;
        const Expr left = Rename(atom.left);
        return compiler::Combine(atom.kind, left, Rename(atom.right));
      }
      const int64_t shift = part == shifts_.end() ? 0 : part->second;
      const size_t number = std::ranges::find(dimensions_, factor + shift) - dimensions_.begin();
      if (number == dimensions_.size()) dimensions_.push_back(factor + shift);
      return compiler::Symbol(number) - shift;
    });
  }

 private:
  // A symbol is never negative. A dimension is not either, so a part may be shifted to equal one.
  void NoteParts(const Expr& size) {
    const auto note = [&](const Expr::Atom& atom, int64_t shift) {
      if (atom.kind == Expr::Kind::kVariable) return;
      int64_t& least = shifts_.try_emplace(atom.text, shift).first->second;
      least = std::min(least, shift);
    };
    if (const Expr part = size - size.constant(); part.atom() != nullptr)
      return note(*part.atom(), size.constant());
    for (const Expr::Term& term : size.terms()) {
      for (const auto& atom : term.factors) {
        if (compiler::ProveAtMost(0, Expr(Expr::Term{1, {atom}}))) note(*atom, 0);
      }
    }
  }

  std::map<std::string, int64_t> shifts_;  // For each compound part, what its symbol adds to it.
  Exprs dimensions_;
};

compiler::Node Renamed(const compiler::Node& group, bool compound) {
  compiler::Node renamed = group.With(group.operands);
  SizeRenamer renamer(group.regions[0], compound);
  for (const auto& node : renamed.regions[0].nodes) {
    for (Expr& size : node->types[0].shape) size = renamer.Rename(size);
    for (auto& [name, attribute] : node->attributes) {
      if (auto* expr = std::get_if<Expr>(&attribute)) *expr = renamer.Rename(*expr);
      if (auto* exprs = std::get_if<Exprs>(&attribute)) {
        for (Expr& expr : *exprs) expr = renamer.Rename(expr);
      }
    }
  }
  renamed.attributes["dimensions"] = renamer.dimensions();
  return renamed;
}

}  // namespace

bool NumberDimensions(compiler::Graph& graph, compiler::PassListener& listener) {
  for (const auto& group : graph.nodes) {
    if (group->op != compiler::Op::kGroup) continue;
    if (compiler::SymbolsOf(group->regions[0]).empty()) {
      group->attributes["dimensions"] = Exprs();
      continue;
    }
    compiler::Node renamed = Renamed(*group, true);
    // The group's types may agree only by what is inside the compound sizes.
    if (RefusalOf([&] {
          compiler::Verify(renamed.regions[0]);
          compiler::VerifyNode(renamed);
        })) {
      listener.Count("groups that keep compound sizes", 1);
      renamed = Renamed(*group, false);
    }
    *group = std::move(renamed);
  }
  return true;
}

bool CanonicalizeGroup(compiler::Graph& group, compiler::PassListener& /*listener*/) {
  for (const auto& node : group.nodes) {
    node->origin.clear();
    const bool in_memory =
        node->op == compiler::Op::kInput ||
        std::ranges::count(group.outputs, node.get(), &compiler::Value::node) > 0;
    if (!in_memory) node->types[0].layout = {};
  }
  return true;
}

}  // namespace kiln::fusion
