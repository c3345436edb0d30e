#include "compiler/passes/fold_constants.h"

#include <algorithm>
#include <bit>

#include "compiler/ir/ranges.h"
#include "compiler/passes/rewrite.h"
#include "compiler/reference/evaluate.h"

namespace kiln::compiler {
namespace {

bool IsLiteral(Value value) {
  return (value.op() == Op::kBroadcast ? value.operand(0) : value).op() == Op::kConstant;
}

Tensor LiteralValue(Value value) {
  if (value.op() == Op::kConstant) return value.node->tensor("value");
  return EvaluateNode(*value.node, {&value.operand(0).node->tensor("value")});
}

// A tensor of one repeated value becomes a broadcast scalar, which kernels take as an immediate.
Value AsLiteral(Tensor tensor, Builder& b) {
  const auto differ = [](Element x, Element y) {
    return std::bit_cast<int64_t>(x) != std::bit_cast<int64_t>(y);
  };
  if (tensor.data.empty() || std::ranges::adjacent_find(tensor.data, differ) != tensor.data.end()) {
    return b.Constant(std::move(tensor));
  }
  return b.Broadcast(b.Constant(Tensor::Scalar(tensor.type, tensor.data[0])),
                     ToExprs(tensor.shape));
}

}  // namespace

bool FoldConstants(Graph& graph, PassListener& listener, int64_t budget) {
  return RewriteOnce(graph, listener, [&](Node& node, Builder& b) {
    const bool computed = node.op == Op::kIota || (!node.operands.empty() && node.regions.empty());
    if (!computed || IsLiteral(node.result()) || !std::ranges::all_of(node.operands, IsLiteral) ||
        !SymbolsOf(node).empty()) {
      return Value();
    }
    if (!ProveAtMost(EvaluationCost(node), budget)) {
      listener.Count("over budget", 1);
      return Value();
    }
    std::vector<Tensor> values;
    values.reserve(node.operands.size());
    std::vector<const Tensor*> operands;
    for (const Value operand : node.operands)
      operands.push_back(&values.emplace_back(LiteralValue(operand)));
    try {
      return AsLiteral(EvaluateNode(node, operands), b);
    } catch (const Error& error) {
      if (!error.is_refusal()) throw;
      listener.Count("left to fail at run time", 1);
      return Value();
    }
  });
}

}  // namespace kiln::compiler
