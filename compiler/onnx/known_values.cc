#include "compiler/onnx/known_values.h"

#include <algorithm>

#include "compiler/ir/ranges.h"
#include "compiler/reference/evaluate.h"

namespace kiln {
namespace {

constexpr int64_t kBudget = int64_t{1} << 20;

}  // namespace

const Tensor* KnownValues::Find(Value value) {
  // A chain may be as long as the graph, so the walk keeps its own stack.
  for (std::vector<const Node*> stack = {value.node}; !stack.empty();) {
    const Node& node = *stack.back();
    const size_t depth = stack.size();
    std::vector<const Tensor*> operands;
    for (const Value operand : node.operands) {
      const auto found = values_.find(operand.node);
      if (found == values_.end()) {
        stack.push_back(operand.node);
      } else if (const std::optional<Tensor>& known = found->second) {
        operands.push_back(&*known);
      }
    }
    if (stack.size() > depth) continue;
    stack.pop_back();
    const auto [entry, is_new] = values_.try_emplace(&node);
    if (is_new && node.op != Op::kInput && node.op != Op::kWeight &&
        operands.size() == node.operands.size() && ProveAtMost(EvaluationCost(node), kBudget)) {
      entry->second = EvaluateNode(node, operands);
    }
  }
  const std::optional<Tensor>& known = values_[value.node];
  return known ? &*known : nullptr;
}

}  // namespace kiln
