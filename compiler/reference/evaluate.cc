#include "compiler/reference/evaluate.h"

#include <unordered_map>

namespace kiln {
namespace {

// Holds each node's results only until their last use, and loads weights only when they are used.
class GraphEvaluator {
 public:
  GraphEvaluator(const EvaluationHooks& hooks, const Substitution& dimensions)
      : hooks_(hooks), dimensions_(dimensions) {}

  std::vector<Tensor> Run(const Graph& graph, std::vector<Tensor> inputs) {
    for (size_t i = 0; i < inputs.size(); ++i)
      results_[graph.inputs[i].node].push_back(std::move(inputs[i]));
    std::unordered_map<const Node*, int> uses;
    for (const auto& node : graph.nodes) {
      for (const Value operand : node->operands) ++uses[operand.node];
    }
    for (const Value output : graph.outputs) ++uses[output.node];

    for (const auto& node : graph.nodes) {
      if (node->op == Op::kInput || node->op == Op::kWeight) continue;
      results_[node.get()] = RunNode(*node);
      if (hooks_.observe) hooks_.observe(*node, results_[node.get()]);
      for (const Value operand : node->operands) {
        if (--uses[operand.node] == 0) results_.erase(operand.node);
      }
    }
    return Copies(graph.outputs);
  }

 private:
  const Tensor& Get(Value value) {
    std::vector<Tensor>& results = results_[value.node];
    if (results.empty()) results.push_back(hooks_.weight(value.node->expr("index").value()));
    return results[value.index];
  }

  std::vector<Tensor> Copies(const Values& values) {
    std::vector<Tensor> tensors;
    for (const Value value : values) tensors.push_back(Get(value));
    return tensors;
  }

  std::vector<Tensor> RunNode(const Node& node) try {
    if (!node.regions.empty()) {
      const EvaluationHooks inner{.weight = hooks_.weight};
      return GraphEvaluator(inner, dimensions_).Run(node.regions[0], Copies(node.operands));
    }
    std::vector<const Tensor*> operands;
    for (const Value operand : node.operands) operands.push_back(&Get(operand));
    std::vector<Tensor> results;
    results.push_back(EvaluateNode(node, operands, dimensions_));
    return results;
  } catch (const Error& error) {
    throw node.origin.empty() ? error : error.In(node.origin);
  }

  const EvaluationHooks& hooks_;
  const Substitution& dimensions_;
  std::unordered_map<const Node*, std::vector<Tensor>> results_;
};

}  // namespace

std::vector<Tensor> Evaluate(const Graph& graph, std::vector<Tensor> inputs,
                             const EvaluationHooks& hooks, Substitution dimensions) {
  Require(inputs.size() == graph.inputs.size(), "the graph takes ", graph.inputs.size(),
          " inputs, not ", inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = graph.inputs[i].type();
    for (size_t d = 0; d < std::min(type.shape.size(), inputs[i].shape.size()); ++d) {
      if (const std::string* symbol = type.shape[d].variable())
        dimensions.emplace(*symbol, inputs[i].shape[d]);
    }
    Require(
        inputs[i].type == type.element && Substitute(type.shape, dimensions) ==
                                              Exprs(inputs[i].shape.begin(), inputs[i].shape.end()),
        "input ", i, " is not a ", type);
  }
  return GraphEvaluator(hooks, dimensions).Run(graph, std::move(inputs));
}

}  // namespace kiln
