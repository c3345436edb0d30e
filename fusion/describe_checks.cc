#include "fusion/describe_checks.h"

#include <algorithm>
#include <string>

#include "base/text.h"

namespace kiln::fusion {
namespace {

// Returns the origin of the model's input whose elements `value` holds unchanged, or an empty
// string if they were computed. `value` is in the region of `group`.
std::string InputBehind(compiler::Value value, const compiler::Node* group) {
  using compiler::Op;
  while (value.op() != Op::kInput || group != nullptr) {
    if (value.op() == Op::kInput) {
      const compiler::Values& inputs = group->regions[0].inputs;
      value = group->operands[std::ranges::find(inputs, value) - inputs.begin()];
      group = nullptr;
    } else if (value.op() == Op::kGroup) {
      group = value.node;
      value = group->regions[0].outputs[value.index];
    } else if (compiler::IsView(value.op()) || value.op() == Op::kCast || value.op() == Op::kCopy) {
      value = value.operand(0);
    } else {
      return "";
    }
  }
  return value.node->origin;
}

}  // namespace

bool DescribeChecks(compiler::Graph& graph, compiler::PassListener& /*listener*/) {
  bool changed = false;
  for (const auto& group : graph.nodes) {
    if (group->op != compiler::Op::kGroup) continue;
    compiler::Exprs limits;
    for (const auto& node : group->regions[0].nodes) {
      if (!compiler::ChecksIndices(*node)) continue;
      size_t operand = node->operands.size() - node->exprs("limits").size();
      for (const compiler::Expr& limit : node->exprs("limits")) {
        const std::string input = InputBehind(node->operands[operand++], group.get());
        group->attributes[Cat("check", limits.size())] =
            Cat("node ", node->origin, input.empty() ? "" : ", reading " + input);
        limits.push_back(limit);
      }
    }
    if (limits.empty()) continue;
    group->attributes["limits"] = limits;
    changed = true;
  }
  return changed;
}

}  // namespace kiln::fusion
