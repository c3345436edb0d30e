#include "compiler/passes/concat_in_place.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/ir/ranges.h"
#include "compiler/passes/readers.h"
#include "compiler/passes/rewrite.h"

namespace kiln::compiler {
namespace {

// A result as small as this takes less time to copy than more launches would.
constexpr int64_t kLargestCopiedConcat = 2048;

bool IsTiled(const Node* node) {
  return node != nullptr && (node->op == Op::kContract || node->op == Op::kWindow);
}

// Returns the products and windows, and the elementwise operations that can be their epilogues.
std::unordered_set<const Node*> TiledValues(const Graph& graph, const ReaderLists& readers) {
  std::unordered_set<const Node*> tiled;
  const auto is_map = [](const Node* node) { return node != nullptr && IsMap(node->op); };
  const auto continues = [&](Value operand) {
    return tiled.contains(operand.node) && std::ranges::all_of(readers.at(operand.node), is_map);
  };
  for (const auto& node : graph.nodes) {
    if (IsTiled(node.get()) || (IsMap(node->op) && std::ranges::any_of(node->operands, continues)))
      tiled.insert(node.get());
  }
  return tiled;
}

// The concat must be needed in memory, and at least half of it must be spared a copy.
bool GainsInPlace(const Node& concat, const ReaderLists& readers,
                  const std::unordered_set<const Node*>& tiled) {
  const std::vector<const Node*>& users = readers.at(&concat);
  const bool is_in_memory =
      users.size() > 1 || std::ranges::any_of(users, [](const Node* user) {
        return IsTiled(user) || (user != nullptr && user->op == Op::kWinogradInput);
      });
  if (!is_in_memory || ProveAtMost(concat.type().elements(), kLargestCopiedConcat)) return false;
  const int64_t axis = concat.expr("axis").value();
  int64_t spared = 0;
  for (const Value part : concat.operands) {
    const Expr& extent = part.shape()[axis];
    if (!extent.is_constant() || extent == 0) return false;
    if (tiled.contains(part.node) && readers.at(part.node).size() == 1 &&
        part.type().layout == concat.type().layout)
      spared += extent.value();
  }
  return 2 * spared >= concat.type().shape[axis].value();
}

}  // namespace

bool ConcatInPlace(Graph& graph, PassListener& listener) {
  if (NodesOf(graph, Op::kConcat).empty()) return false;
  const ReaderLists readers = ReadersIn(graph);
  const std::unordered_set<const Node*> tiled = TiledValues(graph, readers);
  std::unordered_set<const Node*> chosen;
  for (const auto& node : graph.nodes) {
    if (node->op == Op::kConcat && GainsInPlace(*node, readers, tiled)) chosen.insert(node.get());
  }
  return RewriteOnce(graph, listener, [&](Node& node, Builder& b) {
    Value whole;
    if (!chosen.contains(&node)) return whole;
    const Expr& axis = node.expr("axis");
    Expr start = 0;
    for (const Value part : node.operands) {
      Attributes attributes = {{"axis", axis}, {"start", start}};
      if (whole) attributes["in_place"] = Expr(1);
      whole =
          b.Make(Op::kInsert, whole ? Values{whole, part} : Values{part}, node.type(), attributes);
      start = start + part.shape()[axis.value()];
    }
    return whole;
  });
}

}  // namespace kiln::compiler
