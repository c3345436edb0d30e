#include "fusion/canonical_form.h"

#include <algorithm>

namespace kiln {

bool NumberDimensions(Graph& graph, PassListener& /*listener*/) {
  for (const auto& group : graph.nodes) {
    if (group->op != Op::kGroup) continue;
    Exprs dimensions;
    Substitution names;
    for (const std::string& symbol : SymbolsOf(group->regions[0])) {
      names[symbol] = Symbol(dimensions.size());
      dimensions.push_back(Expr::Variable(symbol));
    }
    for (const auto& node : group->regions[0].nodes) {
      for (TensorType& type : node->types) type.shape = Substitute(type.shape, names);
      for (auto& [name, attribute] : node->attributes) {
        if (auto* expr = std::get_if<Expr>(&attribute)) *expr = Substitute(*expr, names);
        if (auto* exprs = std::get_if<Exprs>(&attribute)) *exprs = Substitute(*exprs, names);
      }
    }
    group->attributes["dimensions"] = dimensions;
  }
  return true;
}

bool CanonicalizeGroup(Graph& group, PassListener& /*listener*/) {
  for (const auto& node : group.nodes) {
    node->origin.clear();
    const bool in_memory =
        node->op == Op::kInput || std::ranges::count(group.outputs, node.get(), &Value::node) > 0;
    if (!in_memory) node->types[0].layout = {};
  }
  return true;
}

}  // namespace kiln
