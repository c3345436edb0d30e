#include "compiler/passes/precompute_weights.h"

#include <unordered_map>

#include "compiler/ir/ranges.h"
#include "compiler/passes/precomputation.h"
#include "compiler/passes/rewrite.h"
#include "compiler/reference/evaluate.h"

namespace kiln::compiler {
namespace {

bool IsSource(const Node& node) { return InfoOf(node.op).op_class == OpClass::kSource; }

bool IsAffordable(const Node& node) {
  return node.op == Op::kWeight || node.op == Op::kConstant || IsStreamed(node) ||
         ProveAtMost(EvaluationCost(node), kPrecomputeBudget);
}

// Kernels read views of a weight, scalars and iotas at no cost, so those stay where they are.
bool WorthMoving(const Node& node) {
  if (!IsAffordable(node)) return false;
  return node.op == Op::kConstant ? node.type().rank() > 0 : !IsSource(node) && !IsView(node.op);
}

}  // namespace

bool PrecomputeWeights(Graph& graph, PassListener& listener) {
  Graph region;
  // Maps each node that can be precomputed to its copy in the region.
  std::unordered_map<const Node*, Value> copies;
  for (const auto& node : graph.nodes) {
    Values operands;
    for (const Value operand : node->operands) {
      if (copies.contains(operand.node)) operands.push_back(copies[operand.node]);
    }
    if (node->op == Op::kInput || operands.size() < node->operands.size() || IsControl(node->op) ||
        !node->regions.empty() || !SymbolsOf(*node).empty()) {
      continue;
    }
    // A cast that is too expensive by itself may still be the operand of a streamed sum.
    if (IsAffordable(*node) || (node->op == Op::kCast && node->operands[0].op() == Op::kWeight)) {
      Node* copy = region.Add(node->With(operands));
      copy->types[0].layout = {};
      copies[node.get()] = copy->result();
    }
  }

  // Every candidate becomes a result; then the ones that only other candidates read are dropped.
  auto holder = std::make_unique<Node>(Node{.op = Op::kPrecompute});
  Values moved;
  const bool changed = RewriteOnce(graph, listener, [&](Node& node, Builder& /*builder*/) {
    if (!copies.contains(&node) || !WorthMoving(node)) return Value();
    moved.push_back(copies[&node]);
    holder->types.push_back(moved.back().type());
    return holder->result(static_cast<int>(moved.size()) - 1);
  });
  if (!changed) return false;
  RemoveDeadCode(graph, listener);

  std::unordered_map<int, int> kept;
  holder->types.clear();
  const auto renumber = [&](Values& values) {
    for (Value& value : values) {
      if (value.node != holder.get()) continue;
      const auto [place, is_new] = kept.try_emplace(value.index, kept.size());
      if (is_new) holder->types.push_back(region.outputs.emplace_back(moved[value.index]).type());
      value.index = place->second;
    }
  };
  for (const auto& node : graph.nodes) renumber(node->operands);
  renumber(graph.outputs);
  PassListener quiet;
  RemoveDeadCode(region, quiet);
  holder->regions.push_back(std::move(region));
  graph.nodes.insert(graph.nodes.begin(), std::move(holder));
  return true;
}

}  // namespace kiln::compiler
