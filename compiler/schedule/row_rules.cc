#include "compiler/schedule/row_rules.h"

#include <algorithm>
#include <ranges>

#include "compiler/ir/ranges.h"
#include "compiler/loop/verify_kernel.h"
#include "compiler/schedule/map_rules.h"

namespace kiln::compiler {
namespace {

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

// Returns the offsets at which a reduction reads the kernel's inputs. Returns none for a map.
Exprs ReducedOffsets(const Planner& p, const Stage& stage) {
  Exprs offsets;
  for (const Scalar& load : stage.reduces() ? stage.Loads() : std::vector<Scalar>()) {
    if (p.kernel().buffer(load->name).role == Buffer::Role::kInput)
      offsets.push_back(p.kernel().OffsetOf(stage, *load));
  }
  return offsets;
}

// If a reduction reads a row's neighbours, rather than the row's own elements, from adjacent
// addresses, this returns the loop of the stage that steps over those rows. An input that all those
// rows share may lie either way. Otherwise it returns an empty name.
std::string LoopOverAdjacentRows(const Planner& p, const Stage& stage) {
  const Exprs offsets = ReducedOffsets(p, stage);
  for (const std::string& row : p.LoopsOf(stage.name())) {
    bool is_adjacent = false;
    bool has_contiguous_rows = false;
    for (const Expr& offset : offsets) {
      is_adjacent |= HasUnitStride(offset, row);
      for (const std::string& step : p.LoopsOf(stage.name(), true)) {
        // The taps of a narrow window are contiguous too, but they would not fill a vector.
        const bool is_tap =
            HasUnitStride(offset, row) && p.Estimate(stage.name(), {step}) < 2 * kShortestVector;
        has_contiguous_rows |= offset.Uses(row) && HasUnitStride(offset, step) && !is_tap;
      }
    }
    if (is_adjacent && !has_contiguous_rows && p.Estimate(stage.name(), {row}) >= kShortestVector)
      return row;
  }
  return {};
}

// A long reduction matters more than the one store of its result. So if its rows are adjacent along
// another loop than the result's innermost, this moves that loop inside.
void FollowReducedInput(Planner& p, const std::string& out, const Stage& reduction) {
  const std::string row = LoopOverAdjacentRows(p, reduction);
  if (row.empty() ||
      p.Estimate(reduction.name(), p.LoopsOf(reduction.name(), true)) < 2 * kShortestVector)
    return;
  const size_t axis =
      std::ranges::find(reduction.index, Expr::Variable(row)) - reduction.index.begin();
  const std::vector<Scalar> loads = p.kernel().stage(out).Loads();
  const auto read = std::ranges::find(loads, reduction.name(), &ScalarNode::name);
  if (read == loads.end() || axis == reduction.index.size()) return;
  const Names loops = p.LoopsOf(out);
  const std::string* loop = (*read)->index[axis].variable();
  if (loop != nullptr && std::ranges::count(loops, *loop) > 0 && *loop != loops.back())
    p.Reorder(out, Concatenated({Without(loops, {*loop}), {*loop}}));
}

// Whether neighbouring rows, rather than the neighbours within a row, are adjacent in memory.
bool RowsAreLanes(const Planner& p, const std::string& out, const Names& rows) {
  if (rows.empty() || rows.back() != p.LoopsOf(out).back() ||
      p.Estimate(out, {rows.back()}) < kShortestVector)
    return false;
  bool across = true;
  for (const Stage& stage : p.kernel().stages) {
    if (!LoopOverAdjacentRows(p, stage).empty()) continue;
    for (const Expr& offset : ReducedOffsets(p, stage)) {
      for (const Loop& loop : stage.loops)
        across &= !loop.reduces || !HasUnitStride(offset, loop.name);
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

}  // namespace

void ScheduleRows(Planner& p, const Names& stages, const std::string& out) {
  if (stages.size() == 1 && RowLoops(p, out) == p.LoopsOf(out))
    FollowReducedInput(p, out, Stage(p.kernel().stage(stages[0])));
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

}  // namespace kiln::compiler
