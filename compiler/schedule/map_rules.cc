#include "compiler/schedule/map_rules.h"

#include <algorithm>
#include <bit>
#include <set>

#include "compiler/loop/transpose.h"
#include "compiler/loop/verify_kernel.h"
#include "compiler/schedule/tile_shape.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kMinTransposedExtent = 8;
constexpr size_t kMaxTransposedInputs = 3;
// A large transpose takes this many tiles along each side at a time, so that it uses whole cache
// lines and few pages.
constexpr int64_t kTilesInBlock = 4;

bool LooksUpData(const Stage& stage) {
  bool found = false;
  stage.Visit([&](const Scalar& scalar) { found |= scalar->kind == ScalarNode::Kind::kLet; });
  return found;
}

// Where inputs are contiguous along another loop than the result is, this reads them in square
// tiles, which it transposes in registers. Returns whether it did.
bool TransposeInTiles(Planner& p, const std::string& out, const Names& loops) {
  const Stage& stage = p.kernel().stage(out);
  const std::string& inner = loops.back();
  const auto is_long = [&](const std::string& loop) {
    return p.Estimate(out, {loop}) >= kMinTransposedExtent;
  };
  if (!is_long(inner) || LooksUpData(stage)) return false;
  const std::vector<Scalar> loads = stage.Loads();
  std::string across;
  Names inputs;
  for (const Scalar& load : loads) {
    const Expr offset = p.kernel().OffsetOf(stage, *load);
    const auto along = std::ranges::find_if(
        loops, [&](const std::string& loop) { return HasUnitStride(offset, loop); });
    const auto differs = [&](const Scalar& other) {
      return other->name == load->name && other->index != load->index;
    };
    if (!offset.Uses(inner) || HasUnitStride(offset, inner) || along == loops.end() ||
        !is_long(*along) || (!across.empty() && *along != across) ||
        std::ranges::any_of(loads, differs) || std::ranges::count(inputs, load->name) > 0)
      continue;
    across = *along;
    inputs.push_back(load->name);
  }
  if (inputs.empty() || inputs.size() > kMaxTransposedInputs || !p.Whether("transpose", true))
    return false;
  const int64_t side =
      p.LanesFor(out, std::min(p.Estimate(out, {inner}), p.Estimate(out, {across})));
  Names outside = Without(loops, {across, inner});
  Names tiles;
  Names inside;
  for (const std::string& loop : {across, inner}) {
    const bool is_large = p.Estimate(out, {loop}) >= 2 * kTilesInBlock * side;
    auto [outer, within] = p.Split(out, loop, is_large ? kTilesInBlock * side : side);
    outside.push_back(outer);
    if (is_large) std::tie(tiles.emplace_back(), within) = p.Split(out, within, side);
    inside.push_back(within);
  }
  p.Reorder(out, Concatenated({outside, tiles, inside}));
  for (const std::string& input : inputs) {
    const std::string copy = p.AddStage(Primitive::kCacheRead, out, {input});
    p.Do(Primitive::kComputeAt, copy, {out, Concatenated({outside, tiles}).back()});
    if (CanTranspose(p.kernel(), p.kernel().stage(copy)))
      p.Do(Primitive::kTensorize, copy, {std::string(kTransposeInstruction)});
  }
  p.Mark(Primitive::kVectorize, out, {inside.back()});
  p.Parallelize(out, outside);
  return true;
}

// An innermost loop that is too short for a vector, such as that over a box's coordinates or the
// copies of an enlarged pixel, shares one with the next. Returns whether it did, and then leaves
// the remaining loops in `loops`.
bool VectorizeTwoLoops(Planner& p, const std::string& out, Names& loops) {
  const Expr run = p.ExtentOf(out, loops.back());
  const int64_t width = p.LanesFor(out, kMaxElements);
  const std::string outer = loops.end()[-2];
  if (!run.is_constant() || run.value() > width / 2 || p.Estimate(out, {outer}) < width ||
      LooksUpData(p.kernel().stage(out)) || !p.Whether("two_loop_vectors", true))
    return false;
  const auto [rest, runs] =
      p.Split(out, outer,
              std::min<int64_t>(
                  width, static_cast<int64_t>(std::bit_floor<uint64_t>(kMaxLanes / run.value()))));
  p.Mark(Primitive::kVectorize, out, {p.Fuse(out, {runs, loops.back()})});
  loops.pop_back();
  loops.back() = rest;
  return true;
}

}  // namespace

Names VectorizeInnermost(Planner& p, const std::string& stage, Names loops) {
  loops = p.Collapse(stage, loops);
  if (loops.empty()) return loops;
  const int64_t extent = p.Estimate(stage, {loops.back()});
  if (extent < kShortestVector) {
    p.Mark(Primitive::kUnroll, stage, {loops.back()});
    loops.pop_back();
    return loops;
  }
  const int64_t width = p.LanesFor(stage, extent);
  // A long chain of instructions, such as that of an exponential, is done for two vectors at once.
  const bool interleaves =
      CostOf(p.kernel().stage(stage)) >= kCostOfLongFunction && extent >= 4 * width;
  const int64_t vectors = p.Decide("vectors." + stage, interleaves ? 2 : 1,
                                   Between(1, std::min(kMaxUnrolledVectors, extent / width)));
  auto [outer, lanes] = p.Split(stage, loops.back(), vectors * width);
  // The instructions of one wide vector are interleaved, which hides their latency.
  if (vectors > 1 && (vectors * width > kMaxLanes || !p.Whether("interleave." + stage, true))) {
    const auto [vector, within] = p.Split(stage, lanes, width);
    p.Mark(Primitive::kUnroll, stage, {vector});
    lanes = within;
  }
  p.Mark(Primitive::kVectorize, stage, {lanes});
  loops.back() = outer;
  return loops;
}

void ScheduleMap(Planner& p, const std::string& out) {
  p.SplitAtDivisions(out, [&] { return p.AddressesOf(out); });
  Names loops = p.Collapse(out, p.LoopsOf(out));
  if (loops.size() > 1 && TransposeInTiles(p, out, loops)) return;
  if (loops.size() < 2 || !VectorizeTwoLoops(p, out, loops))
    loops = VectorizeInnermost(p, out, loops);
  if (loops.size() > 1) loops.pop_back();
  p.Parallelize(out, loops);
}

void VectorizeChecks(Planner& p) {
  for (const Stage& stage : std::vector(p.kernel().stages)) {
    if (p.kernel().BufferOf(stage).role != Buffer::Role::kStatus || stage.loops.empty()) continue;
    const int64_t extent = p.Estimate(stage.name(), {stage.loops.back().name});
    if (extent >= kShortestVector)
      p.Mark(Primitive::kVectorize, stage.name(),
             {p.Split(stage.name(), stage.loops.back().name, p.LanesFor(stage.name(), extent))
                  .second});
  }
}

void ScheduleUpdate(Planner& p, const std::string& update) {
  const Stage stage = p.kernel().stage(update);
  if (stage.loops.empty()) return;
  const auto is_plain = [&](const Loop& loop) {
    return std::ranges::count(stage.index, Expr::Variable(loop.name)) > 0;
  };
  const Loop& inner = stage.loops.back();
  bool picks_vary = false;
  for (const Pick& pick : stage.picks) {
    VisitScalars({pick.value}, [&](const Scalar& scalar) {
      picks_vary |= std::ranges::any_of(scalar->index,
                                        [&](const Expr& expr) { return expr.Uses(inner.name); });
    });
  }
  if (const int64_t extent = EstimateOf(inner.extent);
      !picks_vary && extent >= kShortestVector && stage.index.back() == Expr::Variable(inner.name))
    p.Mark(Primitive::kVectorize, update,
           {p.Split(update, inner.name, p.LanesFor(update, extent)).second});
  if (stage.loops.size() > 1 && is_plain(stage.loops[0]))
    p.Parallelize(update, {stage.loops[0].name});
}

}  // namespace kiln::compiler
