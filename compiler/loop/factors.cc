#include "compiler/loop/factors.h"

#include <algorithm>

namespace kiln::compiler {
namespace {

using Kind = ScalarNode::Kind;

bool IsZero(const Scalar& scalar) {
  return scalar->kind == Kind::kConstant && ToReal(scalar->type, scalar->constant) == 0;
}

}  // namespace

bool Factor::Uses(const std::string& variable) const {
  const auto has_it = [&](const Expr& expr) { return expr.Uses(variable); };
  return std::ranges::any_of(load->index, has_it) ||
         std::ranges::any_of(bounds, has_it, &Bound::index);
}

std::vector<Factor> FactorsOf(const Stage& stage) {
  const Assignment& sum = stage.assignments[0];
  if (stage.assignments.size() != 1 || !stage.reduces() || !IsZero(sum.initial) ||
      sum.combiner != Op::kAdd || sum.value->op != Op::kMul)
    return {};
  std::vector<Factor> factors;
  for (const Scalar& operand : sum.value->operands) {
    Factor factor{operand->op == Op::kCast ? operand->operands[0] : operand};
    if (factor.load->kind == Kind::kGuard && IsZero(factor.load->operands[1]))
      factor = Factor{factor.load->operands[0], factor.load->bounds};
    if (factor.load->kind != Kind::kLoad) return {};
    factors.push_back(factor);
  }
  return factors;
}

}  // namespace kiln::compiler
