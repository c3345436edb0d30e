#include "compiler/loop/cost.h"

#include <algorithm>

#include "compiler/loop/factors.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kCostOfStreamedElement = 2;

// Whether the stage moves the kernel's arguments through the caches, without a product's reuse.
bool Streams(const Kernel& kernel, const Stage& stage) {
  const auto is_argument = [&](const Scalar& load) {
    return kernel.buffer(load->name).is_argument();
  };
  return FactorsOf(stage).empty() &&
         (kernel.BufferOf(stage).is_argument() || std::ranges::any_of(stage.Loads(), is_argument));
}

}  // namespace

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
      if (loop.mode == LoopMode::kVector && Streams(kernel, stage))
        term.count += kCostOfStreamedElement * loop.extent.value();
    }
  }
  return terms;
}

}  // namespace kiln::compiler
