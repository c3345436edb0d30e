#include "compiler/passes/merge_common.h"

#include <map>
#include <utility>

#include "compiler/ir/graph_text.h"
#include "compiler/passes/rewrite.h"

namespace kiln::compiler {

bool MergeCommon(Graph& graph, PassListener& listener) {
  std::map<std::pair<Values, std::string>, Value> seen;
  return RewriteOnce(graph, listener, [&](Node& node, Builder& /*builder*/) {
    if (node.op == Op::kInput) return Value();
    std::string text = Cat(node.op, PrintAttributes(node.attributes), node.type());
    for (const Graph& region : node.regions) text += PrintGraph(region);
    const auto [first, is_new] = seen.try_emplace({node.operands, std::move(text)}, node.result());
    return is_new ? Value() : first->second;
  });
}

}  // namespace kiln::compiler
