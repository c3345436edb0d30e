#include "compiler/ir/attention.h"

namespace kiln::compiler {

OperandAccess OperandAccess::Of(const Node& node, const std::string& role) {
  const Exprs& fields = node.exprs(role);
  Require(
      fields.size() == 4 && fields[0].value() >= 0 && fields[0].value() < std::ssize(node.operands),
      "'", role, "' must give an operand, a start and two strides");
  return {fields[0].value(), fields[1], fields[2], fields[3]};
}

Expr KeysInPart(const Expr& keys) {
  constexpr int64_t kLeast = 64;
  constexpr int64_t kMostParts = 16;
  return Max(CeilDiv(keys, kLeast * kMostParts), 1) * kLeast;
}

}  // namespace kiln::compiler
