#include "compiler/passes/rewrite.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <ranges>
#include <utility>

namespace kiln::compiler {

bool RewriteOnce(Graph& graph, PassListener& listener, const Rewriter& rewriter) {
  absl::flat_hash_map<const Node*, Value> replacements;
  const auto update = [&](Values& values) {
    for (Value& value : values) {
      if (const auto found = replacements.find(value.node); found != replacements.end())
        value = found->second;
    }
  };
  for (auto& node : std::exchange(graph.nodes, {})) {
    update(node->operands);
    Builder builder(graph, node->origin);
    if (const Value better =
            node->types.size() == 1 && !IsControl(node->op) ? rewriter(*node, builder) : Value()) {
      replacements[node.get()] = better;
      listener.ValueReplaced(node->result(), better);
    }
    graph.nodes.push_back(std::move(node));
  }
  update(graph.outputs);
  return !replacements.empty();
}

bool RewriteGreedily(Graph& graph, PassListener& listener, const std::vector<Pattern>& patterns,
                     int iteration_limit) {
  const Rewriter first_match = [&](Node& node, Builder& builder) {
    for (const Pattern& pattern : patterns) {
      if (const Value better = pattern.rewriter(node, builder)) {
        listener.Count(pattern.name, 1);
        return better;
      }
    }
    return Value();
  };
  for (int iteration = 0; iteration < iteration_limit; ++iteration) {
    if (!RewriteOnce(graph, listener, first_match)) return iteration > 0;
    RemoveDeadCode(graph, listener);
  }
  listener.Count("iteration limit reached", 1);
  return iteration_limit > 0;
}

Value Rebased(Value view, Value source, Builder& b) {
  std::vector<const Node*> views;
  for (; IsView(view.op()); view = view.operand(0)) views.push_back(view.node);
  for (const Node* each : views | std::views::reverse)
    source = b.Make(each->op, {source}, {source.element(), each->type().shape}, each->attributes);
  return source;
}

bool RemoveDeadCode(Graph& graph, PassListener& listener) {
  absl::flat_hash_set<const Node*> live(graph.nodes.size());
  for (const Value value : graph.inputs) live.insert(value.node);
  for (const Value value : graph.outputs) live.insert(value.node);
  for (const auto& node : graph.nodes | std::views::reverse) {
    if (IsControl(node->op)) live.insert(node.get());
    if (!live.contains(node.get())) continue;
    for (const Value operand : node->operands) live.insert(operand.node);
  }
  const size_t removed =
      std::erase_if(graph.nodes, [&](const auto& node) { return !live.contains(node.get()); });
  if (removed > 0) listener.Count("nodes removed", static_cast<int64_t>(removed));
  return removed > 0;
}

}  // namespace kiln::compiler
