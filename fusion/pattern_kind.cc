#include "fusion/pattern_kind.h"

#include <algorithm>

namespace kiln::fusion {

using compiler::Op;

PatternKind KindOf(const compiler::Node& node) {
  if (compiler::IsMap(node.op)) return PatternKind::kElementwise;
  switch (node.op) {
    case Op::kBroadcast:
      return PatternKind::kBroadcast;
    case Op::kReshape:
    case Op::kTranspose:
    case Op::kRemap:
    case Op::kConcat:
    case Op::kPad:
    case Op::kGather:
      return PatternKind::kInjective;
    case Op::kReduce:
      return PatternKind::kReduction;
    case Op::kWindow:
    case Op::kContract:
      return PatternKind::kContraction;
    default:
      return PatternKind::kOpaque;
  }
}

compiler::Value RowsOfProduct(const compiler::Node& group) {
  const compiler::Graph& region = group.regions[0];
  const std::vector<compiler::Node*> products = compiler::NodesOf(region, Op::kContract);
  if (products.empty() ||
      !compiler::BehindViews(products[0]->operands[1]).node->attributes.contains("weight"))
    return {};
  const auto input =
      std::ranges::find(region.inputs, compiler::BehindViews(products[0]->operands[0]));
  return input == region.inputs.end() ? compiler::Value()
                                      : group.operands[input - region.inputs.begin()];
}

}  // namespace kiln::fusion
