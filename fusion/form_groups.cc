#include "fusion/form_groups.h"

#include <algorithm>
#include <map>

#include "compiler/passes/rewrite.h"
#include "fusion/partition.h"

namespace kiln {
namespace {

// Copies a root and all that it needs, back to the values that are in memory.
class GroupCopier {
 public:
  Node Copy(Node& root, std::string_view boundary) {
    region_.outputs = {Copy(root.result())};
    group_.types = root.types;
    group_.attributes["boundary"] = std::string(boundary);
    group_.origin = Join(origins_);
    group_.regions.push_back(std::move(region_));
    return std::move(group_);
  }

 private:
  Value Copy(Value value) {
    if (const auto found = copies_.find(value); found != copies_.end()) return found->second;
    if (IsArgument(value) || value.op() == Op::kGroup) {
      group_.operands.push_back(value);
      const Value input = Builder(region_).Input(value.type());
      if (IsWeight(value)) input.node->attributes["weight"] = Expr(1);
      return copies_[value] = input;
    }
    Values operands;
    for (const Value operand : value.node->operands) operands.push_back(Copy(operand));
    const std::string& origin = value.node->origin;
    const bool shared = operands.empty() || value.op() == Op::kBroadcast;
    if (!shared && !origin.empty() && std::ranges::find(origins_, origin) == origins_.end())
      origins_.push_back(origin);
    return copies_[value] = region_.Add(value.node->With(operands))->result();
  }

  Node group_{.op = Op::kGroup};
  Graph region_;
  std::map<Value, Value> copies_;
  std::vector<std::string> origins_;
};

}  // namespace

bool FormGroups(Graph& graph, PassListener& listener, bool fuse) {
  const Roots roots = Partition(graph, fuse);
  listener.Count("groups", std::ssize(roots));
  return RewriteOnce(graph, listener, [&](Node& node, Builder& /*builder*/) {
    const auto found = roots.find(&node);
    return found == roots.end() ? Value()
                                : graph.Add(GroupCopier().Copy(node, found->second))->result();
  });
}

bool CanonicalizeGroup(Graph& group, PassListener& /*listener*/) {
  for (const auto& node : group.nodes) {
    node->origin.clear();
    const bool in_memory =
        node->op == Op::kInput || std::ranges::count(group.outputs, node.get(), &Value::node) > 0;
    if (!in_memory) node->types[0].layout = {};
  }
  return true;
}

std::vector<Pass> FusionPasses(bool fuse) {
  return {
      {"form-groups", 0,
       [fuse](Graph& graph, PassListener& listener) { return FormGroups(graph, listener, fuse); }},
      {"remove-dead-code", 0, RemoveDeadCode},
      {"canonicalize-groups", 0, CanonicalizeGroup, Pass::Scope::kEachGroup},
  };
}

}  // namespace kiln
