#include "compiler/schedule/rules.h"

#include <algorithm>
#include <ranges>

#include "compiler/ir/ranges.h"
#include "compiler/loop/verify_kernel.h"
#include "compiler/schedule/gpu_rules.h"
#include "compiler/schedule/map_rules.h"
#include "compiler/schedule/planner.h"
#include "compiler/schedule/row_rules.h"
#include "compiler/schedule/slow_loops.h"
#include "compiler/schedule/tile_contraction.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kMinCostToKeep = 5;

// An expensive value that several passes over a row read, such as softmax's exponential, is kept in
// a buffer instead of being inlined.
bool WorthKeeping(const Planner& p, const Stage& stage) {
  const Kernel& kernel = p.kernel();
  int readers = 0;
  bool reduced = false;
  for (const Stage& reader : kernel.stages) {
    bool reads = false;
    for (const Scalar& load : reader.Loads()) {
      if (load->name != stage.name()) continue;
      const auto plain = [](const Expr& expr) { return expr == 0 || expr.variable() != nullptr; };
      if (kernel.BufferOf(reader).role == Buffer::Role::kStatus ||
          !std::ranges::all_of(load->index, plain))
        return false;
      reads = true;
      reduced |= std::ranges::any_of(reader.loops, [&](const Loop& loop) {
        return loop.reduces && std::ranges::count(load->index, Expr::Variable(loop.name)) > 0;
      });
    }
    readers += reads ? 1 : 0;
  }
  return readers > 1 && reduced &&
         p.Whether("keep." + stage.name(), CostOf(stage) >= kMinCostToKeep);
}

// Inlines readers before their producers, so that a value used twice is copied into them once.
void InlineMaps(Planner& p) {
  for (const Names names = LocalStages(p.kernel());
       const std::string& name : names | std::views::reverse) {
    const Stage& stage = p.kernel().stage(name);
    if (!stage.reduces() && !WorthKeeping(p, stage)) p.Do(Primitive::kInline, name);
  }
}

RuleSchedule ScheduleForCpu(Kernel& kernel, const Target& target, Decisions& decisions) {
  if (kernel.call) return {};
  Planner p(kernel, target, decisions);
  VectorizeChecks(p);
  if (const Stage& last = kernel.stages.back(); !last.ordered_name.empty()) {
    ScheduleUpdate(p, std::string(last.name()));
    VerifyKernel(kernel);
    return {p.schedule()};
  }
  if (!std::ranges::all_of(kernel.stages, &std::string::empty, &Stage::ordered_name))
    return {p.schedule(), "it updates a buffer in order, so it runs as scalar loops on one thread"};
  InlineMaps(p);
  std::string fallback;
  const auto is_empty = [](const Stage& stage) {
    return std::ranges::count(stage.loops, Expr(0), &Loop::extent) > 0;
  };
  if (std::ranges::none_of(kernel.stages, is_empty)) {
    const std::string out = kernel.stages.back().name();
    p.FollowLayout(out);
    const Names stages = LocalStages(kernel);
    if (stages.empty()) {
      ScheduleMap(p, out);
    } else if (const std::optional<Declined> untiled =
                   stages.size() == 1 ? TileContraction(p, stages[0], out)
                                      : Declined{"it has other reductions beside its product"}) {
      if (DeservesTiles(kernel))
        fallback = "its product is one dot product for each element, as " + untiled->reason;
      ScheduleRows(p, out);
    }
    if (fallback.empty() && HasLongScalarLoops(kernel))
      fallback = "no rule gives one of its long loops vectors, so that runs an element at a time";
  }
  VerifyKernel(kernel);
  return {p.schedule(), fallback};
}

}  // namespace

RuleSchedule ScheduleByRules(Kernel& kernel, const Target& target, bool tf32,
                             Decisions* decisions) {
  Decisions by_rule;
  Decisions& made = decisions == nullptr ? by_rule : *decisions;
  try {
    return target.is_gpu() ? ScheduleForGpu(kernel, target, tf32, made)
                           : ScheduleForCpu(kernel, target, made);
  } catch (const Error& error) {
    throw made.departs() ? error : AsFaultOfRules(error);
  }
}

}  // namespace kiln::compiler
