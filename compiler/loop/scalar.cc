#include "compiler/loop/scalar.h"

#include <set>

namespace kiln::compiler {
namespace {

using Kind = ScalarNode::Kind;

Scalar Share(ScalarNode node) { return std::make_shared<const ScalarNode>(std::move(node)); }

}  // namespace

Scalar MakeConstant(ElementType type, Element value) {
  return Share({.kind = Kind::kConstant, .type = type, .constant = value});
}

Scalar MakeIndex(const Expr& value) {
  return Share({.kind = Kind::kIndex, .type = ElementType::kInt64, .index = {value}});
}

Scalar MakeLoad(ElementType type, const std::string& buffer, Exprs index) {
  return Share({.kind = Kind::kLoad, .type = type, .name = buffer, .index = std::move(index)});
}

Scalar MakeMap(Op op, std::vector<Scalar> operands) {
  std::vector<ElementType> types;
  types.reserve(operands.size());
  for (const Scalar& operand : operands) types.push_back(operand->type);
  const ElementType type = MapResultType(op, types);
  return op == Op::kCopy
             ? operands[0]
             : Share({.kind = Kind::kMap, .type = type, .operands = std::move(operands), .op = op});
}

Scalar MakeCast(ElementType to, const Scalar& value, Op op) {
  return Share({.kind = Kind::kMap, .type = to, .operands = {value}, .op = op});
}

Scalar MakeGuard(Bounds bounds, const Scalar& inside, const Scalar& outside) {
  Require(inside->type == outside->type, "the two sides of a guard differ in type");
  if (bounds.empty()) return inside;
  return Share({.kind = Kind::kGuard,
                .type = inside->type,
                .operands = {inside, outside},
                .bounds = std::move(bounds)});
}

Scalar MakeLet(const std::string& variable, const Expr& extent, const Scalar& value,
               const Scalar& body) {
  Require(value->type == ElementType::kInt64, "an index must be an int64");
  return Share({.kind = Kind::kLet,
                .type = body->type,
                .operands = {value, body},
                .name = variable,
                .index = {extent}});
}

void VisitScalars(const std::vector<Scalar>& roots,
                  const std::function<void(const Scalar&)>& visit) {
  std::set<const ScalarNode*> seen;
  const std::function<void(const Scalar&)> walk = [&](const Scalar& scalar) {
    if (!scalar || !seen.insert(scalar.get()).second) return;
    for (const Scalar& operand : scalar->operands) walk(operand);
    visit(scalar);
  };
  for (const Scalar& root : roots) walk(root);
}

Scalar ScalarRewriter::operator()(const Scalar& scalar) {
  if (!scalar) return nullptr;
  if (const auto found = done_.find(scalar); found != done_.end()) return found->second;
  ScalarNode copy = *scalar;
  for (Scalar& operand : copy.operands) operand = (*this)(operand);
  return done_[scalar] = rewrite_(std::move(copy));
}

ScalarRewriter IndexRewriter(std::function<Expr(const Expr&)> change) {
  return ScalarRewriter([change = std::move(change)](ScalarNode node) {
    for (Expr& expr : node.index) expr = change(expr);
    for (Bound& bound : node.bounds) bound.index = change(bound.index);
    return Share(std::move(node));
  });
}

}  // namespace kiln::compiler
