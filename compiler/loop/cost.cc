#include "compiler/loop/cost.h"

namespace kiln::compiler {

int64_t CostOf(const Stage& stage) {
  int64_t cost = 0;
  stage.Visit([&](const Scalar& scalar) {
    if (scalar->kind == ScalarNode::Kind::kConstant) return;
    const bool long_function = (scalar->op >= Op::kExp && scalar->op <= Op::kAtanh) ||
                               scalar->op == Op::kPow || scalar->op == Op::kRem;
    cost += long_function ? kCostOfLongFunction
                          : (scalar->op == Op::kDiv || scalar->op == Op::kSqrt ? 4 : 1);
  });
  return cost;
}

std::vector<WorkTerm> InstructionsOf(const Kernel& kernel) {
  std::vector<WorkTerm> terms;
  for (const Stage& stage : kernel.stages) {
    WorkTerm& term = terms.emplace_back(CostOf(stage) + 1);
    for (const Loop& loop : kernel.ScopeOf(stage)) {
      if (loop.mode != LoopMode::kVector) term.factors.push_back(loop.extent);
    }
  }
  return terms;
}

}  // namespace kiln::compiler
