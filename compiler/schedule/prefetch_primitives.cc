// The primitives that add prefetches.

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/schedule/primitives.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kCacheLineBytes = 64;
// An iteration issues at most kMaxPrefetches hints. One with many products may issue more: one for
// every kProductsPerPrefetch products.
constexpr int64_t kMaxPrefetches = 4;
constexpr int64_t kProductsPerPrefetch = 2048;
// A hint that may turn out to be needless must be hidden by this many products.
constexpr int64_t kProductsPerOpenPrefetch = 192;
// A tile that reaches more lines than this gets no hints, which would only get in its way.
constexpr int64_t kMaxLinesInTile = 256;

// Returns an upper bound on the iterations of `loop` that the guards let through.
Expr TripsOf(const Kernel& kernel, const Loop& loop) {
  Expr trips = loop.extent;
  for (const Stage& stage : kernel.stages) {
    for (const Bound& guard : stage.guards) {
      Expr stride;
      if (IsLinearIn(guard.index, loop.name, &stride) && stride == 1)
        trips = Min(trips, guard.extent);
    }
  }
  return trips;
}

// Returns one offset in each line that `offset` reaches in the iterations of `loops`, by a text
// that identifies the line. It takes the terms that are not constant for the start of a line. It
// returns none if there are too many.
std::map<std::string, Expr> LinesOf(const Expr& offset, std::span<const Loop> loops, int64_t line) {
  std::map<std::string, Expr> lines = {{"", offset}};
  for (const Loop& loop : loops) {
    if (!offset.Uses(loop.name)) continue;
    if (!ProveAtMost(loop.extent, kMaxLinesInTile)) return {};
    for (const auto& [text, outer] : std::exchange(lines, {})) {
      for (int64_t i = 0; i < loop.extent.value(); ++i) {
        const Expr each = Substitute(outer, {{loop.name, i}});
        const Expr start = each - Mod(each.constant(), line);
        lines.emplace(start.ToString(), each);
      }
      if (std::ssize(lines) > kMaxLinesInTile) return {};
    }
  }
  return lines;
}

}  // namespace

void PrefetchNext(const Kernel& kernel, Stage& stage, const std::string& buffer,
                  const std::string& tile, const std::string& at) {
  const std::vector<Scalar> loads = stage.Loads();
  const auto load = std::ranges::find(loads, buffer, &ScalarNode::name);
  Require(load != loads.end(), "the stage does not read ", buffer);
  const TensorType& type = kernel.buffer(buffer).type;
  const Expr offset = type.Offset((*load)->index);
  Expr stride;
  Require(IsLinearIn(offset, tile, &stride) && !ProveAtMost(stride, 0),
          "the tiles are not evenly spaced");

  std::vector<Loop> scope = kernel.ScopeOf(stage);
  const auto tile_loop = std::ranges::find(scope, tile, &Loop::name);
  const auto at_loop = std::ranges::find(scope, at, &Loop::name);
  Require(tile_loop < at_loop && stage.HasLoop(at), at, " is not a loop of the stage inside ",
          tile);
  Substitution next_tile = {{tile, Expr::Variable(tile) + 1}};
  Expr progress;
  Expr steps = 1;
  int64_t products = 1;
  for (auto loop = tile_loop + 1; loop != scope.end(); ++loop) {
    next_tile[loop->name] = 0;
    if (loop > at_loop) {
      if (loop->extent.is_constant()) products *= loop->extent.value();
      continue;
    }
    progress = progress * loop->extent + Expr::Variable(loop->name);
    steps = steps * TripsOf(kernel, *loop);
  }
  const int64_t line = kCacheLineBytes / BytesOf(type.element);
  if (!stride.is_constant()) {
    // Each step asks for the elements that the same step will read of the next tile.
    for (auto loop = tile_loop + 1; loop <= at_loop; ++loop) next_tile.erase(loop->name);
    for (int64_t ahead = 0; ahead < std::min(products, line * kMaxPrefetches); ahead += line)
      stage.prefetches.push_back({at, buffer, Substitute(offset, next_tile) + ahead});
    return;
  }
  // If the pace is known only at run time, every hint is issued in every iteration, so allow fewer.
  const int64_t most =
      std::clamp(products / kProductsPerPrefetch, kMaxPrefetches, 4 * kMaxPrefetches);
  const int64_t most_if_open =
      std::max(std::min(products / kProductsPerOpenPrefetch, kMaxPrefetches), most / 2);
  const int64_t fastest = line * (steps.is_constant() ? most : most_if_open);
  const Expr pace = Min(CeilDiv(stride, steps), fastest);
  for (int64_t ahead = 0; ahead < (pace.is_constant() ? pace.value() : fastest); ahead += line) {
    stage.prefetches.push_back(
        {at, buffer, Substitute(offset, next_tile) + progress * pace + ahead});
  }
}

void FetchTile(Kernel& kernel, const Stage& stage, const std::string& buffer, const std::string& at,
               const std::string& ahead) {
  const std::vector<Scalar> loads = stage.Loads();
  const auto load = std::ranges::find(loads, buffer, &ScalarNode::name);
  Require(load != loads.end() || stage.Writes(buffer), "the stage does not use ", buffer);
  const TensorType& type = kernel.buffer(buffer).type;
  const Expr offset = kernel.RangesOf(stage).Simplify(
      type.Offset(load != loads.end() ? (*load)->index : stage.index));

  const std::vector<Loop> scope = kernel.ScopeOf(stage);
  const auto at_loop = std::ranges::find(scope, at, &Loop::name);
  Require(at_loop != scope.end() &&
              (ahead.empty() || std::ranges::find(scope, ahead, &Loop::name) <= at_loop),
          "the loops are not around the stage, in that order");
  const auto lines_of = [&](const Expr& start) {
    return LinesOf(start, {at_loop + 1, scope.end()}, kCacheLineBytes / BytesOf(type.element));
  };
  std::map<std::string, Expr> lines = lines_of(offset);
  if (!ahead.empty()) {
    const auto present =
        std::exchange(lines, lines_of(Substitute(offset, {{ahead, Expr::Variable(ahead) + 1}})));
    std::erase_if(lines, [&](const auto& line) { return present.contains(line.first); });
  }
  const Stage* owner = &stage;
  while (!owner->HasLoop(at)) owner = &kernel.stage(owner->host);
  for (const auto& [text, line] : lines)
    kernel.stage(owner->name()).prefetches.push_back({at, buffer, line});
}

}  // namespace kiln::compiler
