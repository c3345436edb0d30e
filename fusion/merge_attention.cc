#include "fusion/merge_attention.h"

#include <map>

#include "compiler/ir/graph_text.h"
#include "compiler/passes/rewrite.h"
#include "fusion/canonical_form.h"
#include "fusion/group_builder.h"

namespace kiln::fusion {
namespace {

using compiler::Graph;
using compiler::Node;
using compiler::Op;
using compiler::PassListener;
using compiler::Value;

class AttentionMerger {
 public:
  AttentionMerger(Graph& graph, PassListener& listener, const GroupTest& fits)
      : graph_(graph), listener_(listener), fits_(fits) {
    for (const auto& node : graph.nodes) {
      for (const Value operand : node->operands) ++readers_[operand];
    }
    for (const Value output : graph.outputs) ++readers_[output];
  }

  Value Merge(Node& last) {
    if (!Holds(last, Op::kContract)) return {};
    for (Node* rows : SoleProducers(last, Op::kReduce)) {
      for (Node* first : SoleProducers(*rows, Op::kContract)) {
        Node merged = Joined({first, rows, &last});
        if (!Fits(merged.regions[0].Clone())) continue;
        listener_.Count("groups merged", 2);
        return graph_.Add(std::move(merged))->result();
      }
    }
    return {};
  }

 private:
  static bool Holds(const Node& group, Op op) {
    return group.op == Op::kGroup && group.types.size() == 1 &&
           !compiler::NodesOf(group.regions[0], op).empty();
  }

  std::vector<Node*> SoleProducers(const Node& group, Op op) {
    std::vector<Node*> producers;
    for (const Value operand : group.operands) {
      if (readers_[operand] == 1 && Holds(*operand.node, op)) producers.push_back(operand.node);
    }
    return producers;
  }

  static Node Joined(const std::vector<Node*>& chain) {
    std::map<Value, Value> stand_ins;
    for (Node* group : chain) {
      const Graph& region = group->regions[0];
      for (size_t i = 0; i < region.inputs.size(); ++i)
        stand_ins[region.inputs[i]] = group->operands[i];
      stand_ins[group->result()] = region.outputs[0];
    }
    return BuildGroup({chain.back()->result()}, chain.back()->text("boundary"), stand_ins);
  }

  // A model's layers are mostly alike, so the answers are cached by the group's text.
  bool Fits(Graph group) {
    CanonicalizeGroup(group, listener_);
    const auto [answer, is_new] = answers_.try_emplace(compiler::PrintGraph(group));
    if (is_new) answer->second = fits_(group);
    return answer->second;
  }

  Graph& graph_;
  PassListener& listener_;
  const GroupTest& fits_;
  std::map<Value, int> readers_;
  std::map<std::string, bool> answers_;
};

}  // namespace

bool MergeAttention(Graph& graph, PassListener& listener, const GroupTest& fits) {
  AttentionMerger merger(graph, listener, fits);
  return compiler::RewriteOnce(graph, listener,
                               [&](Node& node, compiler::Builder&) { return merger.Merge(node); });
}

}  // namespace kiln::fusion
