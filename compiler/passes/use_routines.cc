#include "compiler/passes/use_routines.h"

#include <numeric>
#include <span>
#include <utility>

#include "compiler/ir/builder.h"
#include "compiler/passes/rewrite.h"
#include "protocol/bundle/routines.h"

namespace kiln::compiler {
namespace {

// Routines do not take 16-bit floats.
Value InRoutineType(Value x, Builder& b) {
  return b.Cast(x, IsHalf(x.element()) ? ElementType::kFloat32 : x.element());
}

Value SortByRoutine(const Node& node, Builder& b) {
  const int64_t axis = node.expr("axis").value();
  Axes swap(node.type().rank());
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[axis], swap.back());
  const Value rows = b.Transpose(InRoutineType(node.operands[0], b), swap);
  const Expr& length = rows.shape().back();
  Exprs shape = rows.shape();
  shape.back() = node.type().shape[axis];
  const Builder::RoutineCall call{
      protocol::kSortRoutine,
      {static_cast<int64_t>(rows.element()), length, shape.back(), node.expr("descending")},
      Product(std::span(shape).first(shape.size() - 1)),
      length * protocol::kSortScratchPerElement};
  return b.Transpose(b.Routine(call, {rows}, {ElementType::kInt64, shape}), swap);
}

Value ScanByRoutine(const Node& node, Builder& b) {
  if (node.combiner() != Op::kAdd && node.combiner() != Op::kMul) return {};
  const Value x = InRoutineType(node.operands[0], b);
  const int64_t axis = node.expr("axis").value();
  const Expr outer = Product(std::span(x.shape()).first(axis));
  const Expr inner = Product(std::span(x.shape()).subspan(axis + 1));
  // An open `inner` may turn out to be 1. The routine then ignores the tasks that are too many.
  const Expr tasks = inner == 1 ? CeilDiv(outer, protocol::kScanRows)
                                : outer * CeilDiv(inner, protocol::kScanColumns);
  const Builder::RoutineCall call{
      protocol::kScanRoutine,
      {static_cast<int64_t>(x.element()), node.combiner() == Op::kMul ? 1 : 0, outer,
       x.shape()[axis], inner},
      tasks};
  return b.Cast(b.Routine(call, {x}, x.type().Plain()), node.type().element);
}

}  // namespace

bool UseRoutines(Graph& graph, PassListener& listener) {
  return RewriteOnce(graph, listener, [](Node& node, Builder& b) {
    if (node.op == Op::kSort) return SortByRoutine(node, b);
    return node.op == Op::kScan ? ScanByRoutine(node, b) : Value();
  });
}

}  // namespace kiln::compiler
