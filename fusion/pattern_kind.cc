#include "fusion/pattern_kind.h"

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

}  // namespace kiln::fusion
