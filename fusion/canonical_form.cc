#include "fusion/canonical_form.h"

#include <algorithm>

namespace kiln::fusion {

using compiler::Substitute;

bool NumberDimensions(compiler::Graph& graph, compiler::PassListener& /*listener*/) {
  for (const auto& group : graph.nodes) {
    if (group->op != compiler::Op::kGroup) continue;
    compiler::Exprs dimensions;
    compiler::Substitution names;
    for (const std::string& symbol : compiler::SymbolsOf(group->regions[0])) {
      names[symbol] = compiler::Symbol(dimensions.size());
      dimensions.push_back(compiler::Expr::Variable(symbol));
    }
    for (const auto& node : group->regions[0].nodes) {
      for (compiler::TensorType& type : node->types) type.shape = Substitute(type.shape, names);
      for (auto& [name, attribute] : node->attributes) {
        if (auto* expr = std::get_if<compiler::Expr>(&attribute)) *expr = Substitute(*expr, names);
        if (auto* exprs = std::get_if<compiler::Exprs>(&attribute))
          *exprs = Substitute(*exprs, names);
      }
    }
    group->attributes["dimensions"] = dimensions;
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
