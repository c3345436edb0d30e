#include "compiler/passes/separate_outputs.h"

#include <set>
#include <utility>

#include "compiler/ir/builder.h"
#include "compiler/ir/control.h"

namespace kiln::compiler {
namespace {

bool IsComputed(Value value) {
  const bool written =
      IsControl(value.op()) || (!value.node->operands.empty() && !IsView(value.op()));
  return written && value.type().layout.is_plain();
}

}  // namespace

bool SeparateOutputs(Graph& graph, PassListener& listener) {
  bool changed = false;
  const auto copy = [&](Value& value) {
    value = Builder(graph, value.node->origin).Map(Op::kCopy, {value});
    listener.Count("copies added", 1);
    changed = true;
  };
  for (auto& node : std::exchange(graph.nodes, {})) {
    for (size_t i = 0; IsControl(node->op) && i < node->operands.size(); ++i) {
      // A loop takes over the memory of the values that it carries, so they are always copied.
      const bool carried = node->op == Op::kLoop && i < CarriedBy(*node);
      Value& operand = node->operands[i];
      if (carried || (!IsComputed(operand) && operand.op() != Op::kInput)) copy(operand);
    }
    graph.nodes.push_back(std::move(node));
  }
  std::set<Value> taken;
  for (Value& output : graph.outputs) {
    if (!IsComputed(output) || !taken.insert(output).second) copy(output);
  }
  return changed;
}

}  // namespace kiln::compiler
