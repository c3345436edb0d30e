#include "compiler/reference/evaluate.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/ir/builder.h"
#include "compiler/ir/control.h"

namespace kiln::compiler {
namespace {

// Holds each node's results only until their last use, and loads weights only when they are used.
class GraphEvaluator {
 public:
  GraphEvaluator(const EvaluationHooks& hooks, Substitution& dimensions)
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

  std::vector<Tensor> Copies(std::span<const Value> values) {
    std::vector<Tensor> tensors;
    for (const Value value : values) tensors.push_back(Get(value));
    return tensors;
  }

  int64_t Number(const Node& node, const std::string& name) const {
    return Substitute(node.expr(name), dimensions_).value();
  }
  void Set(const Node& node, const std::string& symbol, int64_t value) {
    dimensions_[node.expr(symbol).ToString()] = value;
  }

  std::vector<Tensor> RunRegion(const Graph& region, std::vector<Tensor> inputs,
                                Substitution& dimensions) const {
    const EvaluationHooks inner{.weight = hooks_.weight};
    return GraphEvaluator(inner, dimensions).Run(region, std::move(inputs));
  }

  void DefineSizes(const Node& node, std::span<const Tensor> results) {
    for (size_t i = 0; i < results.size(); ++i) {
      for (const auto& [symbol, size] :
           DefinedSizes(node, node.types[i].shape, ToExprs(results[i].shape)))
        dimensions_[symbol] = size;
    }
  }

  std::vector<Tensor> RunLoop(const Node& node) {
    const size_t carried = CarriedBy(node);
    std::vector<Tensor> inputs = Copies(node.operands);
    std::vector<Tensor> results(node.types.size());
    bool running = Number(node, "start") > 0;
    for (int64_t counter = 0;; ++counter) {
      Set(node, "counter", counter);
      DefineSizes(node, std::span(inputs).first(carried));
      if (!running || counter >= Number(node, "limit")) break;
      std::vector<Tensor> outputs = RunRegion(node.regions[0], inputs, dimensions_);
      running = Number(node, "again") > 0;
      for (size_t i = 0; i < carried; ++i) inputs[i] = std::move(outputs[i]);
      for (size_t i = carried; i < outputs.size(); ++i)
        std::ranges::copy(outputs[i].data, std::back_inserter(results[i].data));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = {node.types[i].element, ValuesOf(Substitute(node.types[i].shape, dimensions_)),
                    std::move(i < carried ? inputs[i].data : results[i].data)};
    }
    return results;
  }

  std::vector<Tensor> RunControl(const Node& node) {
    if (node.op == Op::kLoop) return RunLoop(node);
    if (node.op == Op::kIf) {
      const size_t side = Number(node, "condition") > 0 ? 0 : 1;
      std::vector<Tensor> results =
          RunRegion(node.regions[side], Copies(OperandsOfRegion(node, side)), dimensions_);
      DefineSizes(node, results);
      return results;
    }
    if (node.op == Op::kRequire) Require(Number(node, "value") >= 0, node.text("message"));
    if (node.op == Op::kDefine) Set(node, "symbol", Number(node, "value"));
    if (node.op == Op::kRead) {
      const int64_t element =
          std::clamp(Get(node.operands[0]).data[Number(node, "position")].integer, -kMaxElements,
                     kMaxElements);
      Set(node, "symbol", std::max<int64_t>(element * Number(node, "sign"), 0));
    }
    return {};
  }

  std::vector<Tensor> RunNode(const Node& node) try {
    if (IsControl(node.op)) return RunControl(node);
    if (!node.regions.empty()) {
      Substitution own = node.attributes.contains("dimensions")
                             ? Bind("$", Substitute(node.exprs("dimensions"), dimensions_))
                             : dimensions_;
      return RunRegion(node.regions[0], Copies(node.operands), own);
    }
    std::vector<const Tensor*> operands;
    for (const Value operand : node.operands) operands.push_back(&Get(operand));
    std::vector<Tensor> results;
    results.push_back(EvaluateNode(node, operands, dimensions_));
    return results;
  } catch (const Error& error) {
    throw node.origin.empty() || node.op == Op::kRequire ? error : error.In(node.origin);
  }

  const EvaluationHooks& hooks_;
  Substitution& dimensions_;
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

}  // namespace kiln::compiler
