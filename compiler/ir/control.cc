#include "compiler/ir/control.h"

#include <algorithm>
#include <ranges>

#include "compiler/ir/ranges.h"

namespace kiln::compiler {
namespace {

void RequireSymbol(const Expr& expr) {
  Require(expr.variable() != nullptr && expr.variable()->starts_with('$'), expr,
          " is not a dimension symbol");
}

void RequireFit(const Node& node, const TensorType& declared, const TensorType& actual) {
  TensorType sized = declared;
  if (declared.rank() == actual.rank()) {
    const Substitution sizes = DefinedSizes(node, declared.shape, actual.shape);
    for (Expr& dimension : sized.shape) {
      if (sizes.contains(dimension.ToString())) dimension = sizes.at(dimension.ToString());
    }
  }
  Require(sized.Plain() == actual.Plain(), node.op, " passes a ", actual, " as a ", declared);
}

void VerifyRegions(const Node& node, size_t count) {
  Require(node.regions.size() == count, node.op, " holds ", count, " region(s)");
  for (const Expr& symbol : node.exprs("defines")) RequireSymbol(symbol);
  size_t inputs = 0;
  for (const Graph& region : node.regions) inputs += region.inputs.size();
  Require(inputs == node.operands.size(), "the regions' inputs differ from the node's operands");
  for (size_t r = 0; r < count; ++r) {
    const Graph& region = node.regions[r];
    Require(region.outputs.size() == node.types.size(),
            "the region's outputs differ from the node's results");
    for (size_t i = 0; i < region.inputs.size(); ++i)
      RequireFit(node, region.inputs[i].type(), OperandsOfRegion(node, r)[i].type());
  }
}

void VerifyLoop(const Node& node) {
  VerifyRegions(node, 1);
  for (const char* name : {"limit", "start", "again"}) node.expr(name);
  for (const char* name : {"counter", "running"}) RequireSymbol(node.expr(name));
  const Graph& body = node.regions[0];
  Require(CarriedBy(node) <= std::min(body.inputs.size(), body.outputs.size()),
          "the loop carries more values than it has");
  for (size_t i = 0; i < node.types.size(); ++i) {
    TensorType type = body.outputs[i].type().Plain();
    if (i < CarriedBy(node)) {
      RequireFit(node, body.inputs[i].type(), type);
      type = body.inputs[i].type();
    } else {
      type.shape.insert(type.shape.begin(), node.expr("counter"));
    }
    Require(type == node.types[i], "the loop gives a ", type, ", not a ", node.types[i]);
  }
}

void VerifyExtend(const Node& node) {
  Require(node.types.size() == 1 && node.regions.empty() && node.operands.size() >= 2 &&
              node.operands[0].op() == Op::kInput && node.type().rank() > 0,
          "extend takes a state and its new rows, and has one result");
  const Value rows = node.operands[1];
  Require(rows.element() == node.type().element &&
              std::ranges::equal(rows.shape() | std::views::drop(1),
                                 node.type().shape | std::views::drop(1)),
          "cannot extend a ", node.type(), " by a ", rows.type());
  if (node.operands.size() == 2) return;
  const Value places = node.operands[2];
  Require(rows.rank() >= 2 && places.element() == ElementType::kInt64 &&
              places.shape() == Exprs{rows.shape()[0], rows.shape()[1]},
          "extend takes an int64 place for each row of each sequence");
}

}  // namespace

std::span<const Value> OperandsOfRegion(const Node& node, size_t index) {
  return std::span(node.operands)
      .subspan(index == 0 ? 0 : node.regions[0].inputs.size(), node.regions[index].inputs.size());
}

Substitution DefinedSizes(const Node& node, const Exprs& declared, const Exprs& actual) {
  Substitution sizes;
  for (size_t d = 0; d < declared.size(); ++d) {
    if (std::ranges::count(node.exprs("defines"), declared[d]) > 0)
      sizes[declared[d].ToString()] = actual[d];
  }
  return sizes;
}

void VerifyControl(const Node& node) {
  if (node.op == Op::kLoop) return VerifyLoop(node);
  if (node.op == Op::kExtend) return VerifyExtend(node);
  if (node.op == Op::kIf) {
    VerifyRegions(node, 2);
    node.expr("condition");
    for (const Graph& region : node.regions) {
      for (size_t i = 0; i < node.types.size(); ++i)
        RequireFit(node, node.types[i], region.outputs[i].type());
    }
    return;
  }
  Require(node.types.empty() && node.regions.empty() &&
              node.operands.size() == InfoOf(node.op).operands,
          node.op, " has no result, and ", InfoOf(node.op).operands, " operand(s)");
  if (node.op == Op::kRequire) {
    node.text("message");
  } else {
    RequireSymbol(node.expr("symbol"));
  }
  if (node.op != Op::kRead) {
    node.expr("value");
    return;
  }
  const int64_t position = node.expr("position").value();
  Require(node.operands[0].element() == ElementType::kInt64 && position >= 0 &&
              ProveAtMost(position + 1, node.operands[0].type().elements()) &&
              std::abs(node.expr("sign").value()) == 1,
          "read takes one element of an int64 tensor, with a sign");
}

}  // namespace kiln::compiler
