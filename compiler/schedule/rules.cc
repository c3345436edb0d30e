#include "compiler/schedule/rules.h"

#include <algorithm>
#include <ranges>

#include "compiler/ir/ranges.h"
#include "compiler/loop/verify_kernel.h"
#include "compiler/schedule/gpu_rules.h"
#include "compiler/schedule/map_rules.h"
#include "compiler/schedule/planner.h"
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

// Orders the reducing loops as the first tensor that the stage reads along all of them is laid out.
void ReduceInMemoryOrder(Planner& p, const std::string& stage) {
  const Names loops = p.LoopsOf(stage, true);
  for (const Scalar& load : p.kernel().stage(stage).Loads()) {
    Names order;
    for (const int axis : p.kernel().buffer(load->name).type.AxisOrder()) {
      for (const std::string& loop : Without(loops, order)) {
        if (load->index[axis].Uses(loop)) order.push_back(loop);
      }
    }
    if (order.size() == loops.size()) return p.Reorder(stage, order);
  }
}

// Keeps one partial result in each lane of a few vectors, and combines them at the end.
void ReduceAlongLanes(Planner& p, const std::string& stage) {
  if (!IsCombiner(p.kernel().stage(stage).assignments[0].combiner)) return;
  ReduceInMemoryOrder(p, stage);
  const Names loops = p.Collapse(stage, p.LoopsOf(stage, true));
  const int64_t extent = loops.empty() ? 0 : p.Estimate(stage, {loops.back()});
  if (extent < kShortestVector) return;
  const int64_t width = p.LanesFor(stage, extent);
  const int64_t vectors =
      p.Decide("vectors." + stage, extent >= 16 * width ? 4 : (extent >= 4 * width ? 2 : 1),
               Between(1, std::min(kMaxUnrolledVectors, extent / width)));
  const std::string partials = p.Split(stage, loops.back(), vectors * width).second;
  const std::string wide = p.AddStage(Primitive::kFactor, stage, {partials});
  const auto [wide_vector, wide_lanes] = p.Split(wide, partials, width);
  p.Mark(Primitive::kUnroll, wide, {wide_vector});
  p.Mark(Primitive::kVectorize, wide, {wide_lanes});
  const auto [vector, lanes] = p.Split(stage, partials, width);
  const std::string narrow = p.AddStage(Primitive::kFactor, stage, {lanes});
  p.Mark(Primitive::kUnroll, narrow, {vector});
  p.Mark(Primitive::kVectorize, narrow, {lanes});
  p.Mark(Primitive::kVectorize, stage, {lanes});
}

// Whether neighbouring rows, rather than the neighbours within a row, are adjacent in memory.
bool RowsAreLanes(const Planner& p, const std::string& out, const Names& rows) {
  if (rows.empty() || rows.back() != p.LoopsOf(out).back() ||
      p.Estimate(out, {rows.back()}) < kShortestVector)
    return false;
  bool across = true;
  for (const Stage& stage : p.kernel().stages) {
    for (const Scalar& load : stage.Loads()) {
      if (!stage.reduces() || p.kernel().buffer(load->name).role != Buffer::Role::kInput) continue;
      for (const Loop& loop : stage.loops)
        across &= !loop.reduces || !HasUnitStride(p.kernel().OffsetOf(stage, *load), loop.name);
    }
  }
  return p.Whether("rows_as_lanes", across);
}

void ComputeAllAt(Planner& p, const Names& stages, const std::string& out,
                  const std::string& loop) {
  for (const std::string& stage : stages | std::views::reverse)
    p.Do(Primitive::kComputeAt, stage, {out, loop});
}

// While an expensive pass over one row keeps the core busy, memory can bring the next row.
void PrefetchNextRow(Planner& p, const std::string& stage, const std::string& row,
                     const std::string& step) {
  for (const Scalar& load : p.kernel().stage(stage).Loads()) {
    const Buffer& buffer = p.kernel().buffer(load->name);
    const Expr offset = buffer.type.Offset(load->index);
    Expr stride;
    if (buffer.role != Buffer::Role::kInput ||
        ProveAtMost(buffer.type.bytes(), p.target().l2_bytes) || !offset.Uses(step) ||
        !IsLinearIn(offset, row, &stride) || ProveAtMost(stride, 0) ||
        !HasUnitStride(offset, p.LoopsOf(stage).back()))
      continue;
    if (p.Whether("prefetch_row", true))
      p.Do(Primitive::kPrefetch, stage, {std::string(buffer.name), row, step});
    return;
  }
}

void ScheduleRows(Planner& p, const std::string& out) {
  const Names stages = LocalStages(p.kernel());
  Names rows = RowLoops(p, out);
  const Names within = Without(p.LoopsOf(out), rows);
  if (RowsAreLanes(p, out, rows)) {
    // Several vectors side by side hide the latency of each one's chain of additions.
    const int64_t extent = p.Estimate(out, {rows.back()});
    const int64_t width = p.LanesFor(stages.back(), extent);
    const int64_t most =
        std::clamp<int64_t>(std::min(kMaxLanes, extent) / width, 1, kMaxUnrolledVectors / 2);
    int64_t vectors =
        p.Estimate(stages.back(), p.LoopsOf(stages.back(), true)) >= kShortestVector ? most : 1;
    while (extent % (vectors * width) > 0 && extent < kMaxUnrolledVectors * vectors * width &&
           vectors > 1)
      --vectors;
    const auto [outer, lanes] =
        p.Split(out, rows.back(), width * p.Decide("row_vectors", vectors, Between(1, most)));
    rows.back() = outer;
    p.Reorder(out, Concatenated({rows, within, {lanes}}));
    ComputeAllAt(p, stages, out, outer);
    for (const std::string& stage : Concatenated({stages, {out}})) {
      p.Reorder(stage, Concatenated(
                           {Without(p.LoopsOf(stage), {lanes}), p.LoopsOf(stage, true), {lanes}}));
      p.Mark(Primitive::kVectorize, stage, {lanes});
    }
  } else {
    p.Reorder(out, Concatenated({rows, within}));
    if (!rows.empty()) ComputeAllAt(p, stages, out, rows.back());
    for (const std::string& stage : stages) {
      if (p.kernel().stage(stage).reduces()) {
        ReduceAlongLanes(p, stage);
      } else {
        const Names within_row = VectorizeInnermost(p, stage, p.LoopsOf(stage));
        if (!rows.empty() && within_row.size() == 1)
          PrefetchNextRow(p, stage, rows.back(), within_row[0]);
      }
    }
    VectorizeInnermost(p, out, within);
  }
  p.Parallelize(out, rows);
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
