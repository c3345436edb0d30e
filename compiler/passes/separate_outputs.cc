#include "compiler/passes/separate_outputs.h"

#include <set>

#include "compiler/ir/builder.h"

namespace kiln {

bool SeparateOutputs(Graph& graph, PassListener& listener) {
  std::set<Value> taken;
  bool changed = false;
  for (Value& output : graph.outputs) {
    const bool computed = !output.node->operands.empty() && !IsView(output.op());
    if (computed && output.type().layout.is_plain() && taken.insert(output).second) continue;
    output = Builder(graph, output.node->origin).Map(Op::kCopy, {output});
    listener.Count("copies added", 1);
    changed = true;
  }
  return changed;
}

}  // namespace kiln
