#include "compiler/passes/broadcasts.h"

#include <algorithm>

#include "compiler/ir/ranges.h"
#include "compiler/ir/verify.h"
#include "compiler/passes/rewrite.h"

namespace kiln::compiler {
namespace {

Value Unbroadcast(Value value) { return value.op() == Op::kBroadcast ? value.operand(0) : value; }

Value MapOfShape(const Node& map, const Values& operands, const Exprs& shape, Builder& b) {
  Values full;
  for (const Value operand : operands) full.push_back(b.Broadcast(operand, shape));
  return b.Make(map.op, full, {map.type().element, shape});
}

Value NeedlessBroadcast(Node& node, Builder& b) {
  if (node.op != Op::kBroadcast) return {};
  const Value source = node.operands[0];
  if (source.op() != Op::kBroadcast && source.shape() != node.type().shape) return {};
  return b.Broadcast(Unbroadcast(source), node.type().shape);
}

Value MapOfBroadcasts(Node& node, Builder& b) {
  if (!IsMap(node.op) || node.attributes.contains("row_major")) return {};
  Values sources;
  Exprs shape;
  for (const Value operand : node.operands) {
    shape = BroadcastShapes(shape, sources.emplace_back(Unbroadcast(operand)).shape());
  }
  if (Product(shape) == node.type().elements()) return {};
  return b.Broadcast(MapOfShape(node, sources, shape, b), node.type().shape);
}

// Repeating a value does not change a minimum or a maximum.
Value ExtremeOfBroadcast(Node& node, Builder& b) {
  if (node.op != Op::kReduce || node.operands[0].op() != Op::kBroadcast ||
      (node.combiner() != Op::kMin && node.combiner() != Op::kMax)) {
    return {};
  }
  const Value wide = node.operands[0];
  if (!ProveAtMost(1, wide.type().elements())) return {};
  const Value source = wide.operand(0);
  Axes axes;
  for (const int64_t axis : node.integers("axes")) {
    const int64_t own = axis - (wide.rank() - source.rank());
    if (own >= 0 && source.shape()[own] != 1) axes.push_back(own);
  }
  return b.Broadcast(b.Reduce(node.combiner(), source, axes), node.type().shape);
}

}  // namespace

bool MakeBroadcastsExplicit(Graph& graph, PassListener& listener) {
  return RewriteOnce(graph, listener, [](Node& node, Builder& b) {
    const auto full = [&](Value operand) { return operand.shape() == node.type().shape; };
    if (!IsMap(node.op) || std::ranges::all_of(node.operands, full)) return Value();
    return MapOfShape(node, node.operands, node.type().shape, b);
  });
}

bool RemoveNeedlessBroadcasts(Graph& graph, PassListener& listener) {
  return RewriteGreedily(graph, listener,
                         {{"needless broadcast", NeedlessBroadcast},
                          {"map of broadcasts", MapOfBroadcasts},
                          {"extreme of a broadcast", ExtremeOfBroadcast}});
}

}  // namespace kiln::compiler
