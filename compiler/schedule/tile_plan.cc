#include "compiler/schedule/tile_plan.h"

#include <algorithm>
#include <functional>

#include "compiler/ir/ranges.h"
#include "compiler/loop/dot_product.h"
#include "compiler/loop/verify_kernel.h"

namespace kiln::compiler {
namespace {

// A more expensive epilogue runs in a loop over the rows, to keep the code small.
constexpr int64_t kMaxUnrolledEpilogueCost = 12;
// In a product no deeper than this, any epilogue takes so much of the time that it is unrolled.
constexpr int64_t kDeepestBesideEpilogue = 128;
constexpr int64_t kFewRegisters = 16;
constexpr int64_t kSmallWeightBytes = int64_t{288} * 1024;
constexpr int64_t kMaxUnrolledTaps = 9;
constexpr int64_t kMinTilesToCopy = 4;
constexpr int64_t kMaxTilesInCopy = 16;
constexpr int64_t kMostNarrowColumns = 128;
// A large kernel has this many tasks if it can, so that a server's cores all get one.
constexpr int64_t kWantedTasks = 64;
// With fewer rows than this, a task would wait for its panel of weights.
constexpr int64_t kLeastRowsInTask = 24;
constexpr int64_t kMostTilesOfSlidingTask = 16;
constexpr int64_t kMaxFetchedTaps = 49;
// A shorter last tile is worth its code if a full one would waste one row in this many.
constexpr int64_t kMinWasteForTail = 40;
// At most this many rows share a panel of weights before the next one is read.
constexpr int64_t kMaxRowsInChunk = 256;
// A loop that does one step in each iteration spends too much time on its counter. A tile with up
// to the first number of accumulators does four steps in each iteration, and up to the second, two.
constexpr int64_t kLargestSmallTile = 12;
constexpr int64_t kLargestMediumTile = 16;
constexpr int64_t kFewTaps = 3;

// These bound what tuning may try.
constexpr int64_t kMaxVectors = 8;
constexpr int64_t kMaxUnrolledProducts = 400;
constexpr int64_t kMinBlock = 16;
constexpr int64_t kMaxBlock = 2048;
constexpr int64_t kMaxTilesTogether = 128;

// A shape on a target, with the estimates that follow from it.
struct Problem {
  const ContractionShape& shape;
  const Target& target;
  int64_t height;     // In rows.
  int64_t width;      // In vectors.
  int64_t dot_width;  // 0 unless the dot instruction is used.
  Expr run;           // The innermost reducing extent, in words if the dot instruction is used.
  int64_t depth;      // The product of all the reducing extents, in the same unit.
};

Problem ProblemOf(const ContractionShape& shape, const Target& target) {
  Exprs depth = shape.depth;
  const bool uses_dot = !shape.slides && shape.panel_is_weight && shape.dot_width > 0 &&
                        !depth.empty() && Mod(depth.back(), shape.dot_width) == 0;
  if (uses_dot) depth.back() = CeilDiv(depth.back(), shape.dot_width);
  return {.shape = shape,
          .target = target,
          .height = EstimateOf(shape.rows),
          .width = DivideUp(EstimateOf(shape.columns), shape.lanes),
          .dot_width = uses_dot ? shape.dot_width : 0,
          .run = depth.empty() ? Expr(0) : depth.back(),
          .depth = EstimateOf(depth)};
}

Multiplication MultiplicationOf(const Problem& problem) {
  if (problem.dot_width == 0) return Multiplication::kPlain;
  if (problem.shape.multiplies_shorts) return Multiplication::kShortDot;
  return problem.dot_width == 2 ? Multiplication::kBFloat16Dot : Multiplication::kByteDot;
}

Expr HeightOf(const ContractionShape& shape) {
  Expr height = 1;
  for (const Expr& extent : shape.rows) height = height * extent;
  return height;
}

Expr ColumnTilesOf(const ContractionShape& shape, const Tile& tile) {
  return CeilDiv(shape.columns, tile.vectors * shape.lanes);
}

int64_t RowTilesOf(const ContractionShape& shape, const Tile& tile) {
  return EstimateOf(CeilDiv(HeightOf(shape), tile.rows));
}

int64_t RowTilesPerPanel(const ContractionShape& shape, const TilePlan& plan) {
  return plan.row_chunk > 0 ? plan.row_chunk : RowTilesOf(shape, plan.tile);
}

// `best` returns the rule's tile with a given number of vectors, or with any number if given 0.
Tile DecideTile(const Problem& problem, const std::function<Tile(int64_t)>& best,
                Decisions& decisions) {
  const int64_t vectors =
      decisions.Make("vectors", best(0).vectors, Between(1, std::min(problem.width, kMaxVectors)));
  const int64_t most_rows =
      std::min(problem.height, (problem.target.vector_registers - 1) / vectors);
  return {decisions.Make("rows", best(vectors).rows, Between(1, most_rows)), vectors};
}

// Chooses the instruction, the tile and the depth block. A deep panel of weights that several tiles
// read is summed a block at a time.
TilePlan ChooseTile(const Problem& problem, Decisions& decisions) {
  TilePlan plan{.dot_width = problem.dot_width};
  if (problem.shape.slides) {
    const auto sliding = [&](int64_t vectors) {
      const Tile tile = SlidingTile(problem.height, problem.width);
      return Tile{tile.rows, vectors > 0 ? vectors : tile.vectors};
    };
    plan.tile = DecideTile(problem, sliding, decisions);
    return plan;
  }
  if (problem.dot_width > 0 && !problem.shape.multiplies_shorts)
    plan.tile_words =
        WordsInTile(problem.target, problem.height, problem.width, EstimateOf(problem.run));
  if (plan.tile_words > 0) {
    plan.tile = {problem.height > kTileSide ? 2 * kTileSide : kTileSide, 2};
    return plan;
  }
  // The panels of siblings must fit the cache together, unless one row reads each of them only
  // once.
  const int64_t panels = problem.height > 1 ? problem.shape.panels : 1;
  const auto best_for = [&](int64_t steps) {
    return [&problem, panels, steps](int64_t vectors) {
      return BestTile(problem.target, problem.height, problem.width, panels * steps,
                      MultiplicationOf(problem), vectors);
    };
  };
  if (!problem.shape.panel_is_weight || problem.shape.rows_are_local ||
      !problem.run.is_constant() || problem.run == 0) {
    plan.tile = DecideTile(problem, best_for(problem.depth), decisions);
    return plan;
  }
  const int64_t run = problem.run.value();
  const int64_t taps = problem.depth / run;
  int64_t block = DepthBlock(problem.target, problem.depth, run, problem.width);
  if (problem.height <= best_for(taps * block)(0).rows) block = run;
  std::vector<int64_t> blocks = DivisorsOf(run, kMinBlock, kMaxBlock);
  blocks.push_back(run);
  block = decisions.Make("depth_block", block, blocks);
  plan.tile = DecideTile(problem, best_for(taps * block), decisions);
  if (block != run && problem.height > plan.tile.rows) plan.depth_block = block;
  return plan;
}

// A shallow product, such as that of queries and keys, spends much of its time on writing. A panel
// that is several tiles wide makes it write long runs, where one tile would write down a column.
// A narrow product, such as that of scores and values, takes all its columns as one panel, and so
// reads each operand once and in order.
int64_t PanelTilesByRule(const Problem& problem, const TilePlan& plan) {
  const ContractionShape& shape = problem.shape;
  if (shape.panel_is_weight) return 1;
  const Expr tiles = ColumnTilesOf(shape, plan.tile);
  if (shape.columns.is_constant() && shape.columns.value() <= kMostNarrowColumns)
    return tiles.value();
  if (!std::ranges::all_of(shape.depth, &Expr::is_constant)) return 1;
  const int64_t tile_bytes =
      std::max<int64_t>(problem.depth, 1) * plan.tile.vectors * problem.target.vector_bytes;
  const int64_t most =
      std::clamp<int64_t>(problem.target.l2_bytes / 8 / tile_bytes, 1, kMaxTilesInCopy);
  return tiles.is_constant() ? DivideUp(tiles.value(), DivideUp(tiles.value(), most)) : most;
}

// Returns how many tiles of rows the rule takes at a time, or 0 for all of them.
int64_t RowChunkByRule(const Problem& problem, const TilePlan& plan) {
  const ContractionShape& shape = problem.shape;
  const int64_t tiles = RowTilesOf(shape, plan.tile);
  if (!shape.panel_is_weight) {
    // A copied panel is shared only within one task, so tall products are cut into more tasks.
    const int64_t tasks =
        EstimateOf(shape.batch) *
        DivideUp(EstimateOf(ColumnTilesOf(shape, plan.tile)), PanelTilesByRule(problem, plan));
    const int64_t most = std::max(DivideUp(tiles * tasks, kWantedTasks), 4 * kMinTilesToCopy);
    return most < tiles ? most : 0;
  }
  // The rows are read again for each panel, so they should stay in the cache.
  const Expr& bytes = shape.row_operand_bytes;
  const bool height_is_known = HeightOf(shape).is_constant();
  const int64_t room = problem.target.l2_bytes / 2;
  const int64_t row_bytes = bytes.is_constant() && height_is_known
                                ? DivideUp(bytes.value(), problem.height)
                                : problem.depth * 4;
  // The operand can be empty where padding alone makes up the rows.
  const int64_t rows =
      std::clamp(room / std::max<int64_t>(row_bytes, 1), kMaxRowsInChunk / 2, kMaxRowsInChunk);
  const int64_t most = DivideUp(rows, plan.tile.rows);
  if (!height_is_known) return most;
  if (tiles <= most || (!plan.is_blocked() && ProveAtMost(bytes, room))) return 0;
  return DivideUp(tiles, DivideUp(tiles, most));
}

// Small weights stay in the cache while the rows stream past once. With larger ones, one panel
// stays in the cache at a time.
void ChooseLoopOrder(const Problem& problem, Decisions& decisions, TilePlan& plan) {
  const ContractionShape& shape = problem.shape;
  const Expr column_tiles = ColumnTilesOf(shape, plan.tile);
  const int64_t weight_bytes = shape.panels * EstimateOf(shape.panel_batch) * problem.depth *
                               EstimateOf(column_tiles) * plan.tile.vectors *
                               problem.target.vector_bytes;
  const bool small =
      shape.slides || (shape.panel_is_weight &&
                       weight_bytes <= std::min(problem.target.l2_bytes / 2, kSmallWeightBytes));
  plan.rows_outside =
      !plan.is_blocked() && (shape.rows.empty() ? small : decisions.Whether("rows_outside", small));
  if (!PanelIsOuter(shape, plan)) return;

  const int64_t row_tiles = RowTilesOf(shape, plan.tile);
  std::vector<int64_t> even_chunks = {0};
  for (const int64_t most : PowersOfTwo(4, std::min(row_tiles - 1, kMaxTilesTogether)))
    even_chunks.push_back(DivideUp(row_tiles, DivideUp(row_tiles, most)));
  plan.row_chunk = decisions.Make("row_tiles", RowChunkByRule(problem, plan), even_chunks);
  plan.panel_tiles = decisions.Make(
      "panel_tiles", PanelTilesByRule(problem, plan),
      DivisorsOf(column_tiles.is_constant() ? column_tiles.value() : 1, 1, kMaxTilesTogether));
}

// A last tile of few rows gets code of its own, where that saves enough to be worth compiling.
std::vector<int64_t> ChooseTails(const Expr& height, int64_t rows, Decisions& decisions) {
  std::vector<int64_t> tails;
  for (int64_t count = 1; count < rows; ++count) {
    const bool wanted =
        height.is_constant()
            ? height.value() % rows == count &&
                  decisions.Whether("tail", (rows - count) * kMinWasteForTail > height.value())
            : count <= 2 || (count == 4 && rows > 5);
    if (wanted) tails.push_back(count);
  }
  return tails;
}

// A window has too little work of its own to hide the latency of a rolled epilogue. With few
// registers, a product leaves none for an epilogue on its accumulators.
Epilogue ChooseEpilogue(const Problem& problem, const TilePlan& plan, Decisions& decisions) {
  if (plan.tile_words > 0) return Epilogue::kUnrolled;
  const bool is_cheap = problem.shape.epilogue_cost <= kMaxUnrolledEpilogueCost;
  const bool dominates =
      problem.depth <= kDeepestBesideEpilogue && HeightOf(problem.shape).is_constant();
  const bool unrolls =
      problem.shape.slides ||
      (!plan.is_blocked() && problem.shape.panels == 1 &&
       (dominates || (problem.target.vector_registers > kFewRegisters && is_cheap)));
  const Epilogue by_rule = unrolls ? Epilogue::kUnrolled : Epilogue::kVectorsUnrolled;
  const Epilogue last = plan.tile.vectors * problem.shape.lanes <= kMaxLanes
                            ? Epilogue::kInterleaved
                            : Epilogue::kUnrolled;
  return static_cast<Epilogue>(decisions.Make("epilogue", static_cast<int64_t>(by_rule),
                                              Between(0, static_cast<int64_t>(last))));
}

int64_t ChooseUnrolledTaps(const ContractionShape& shape, const Tile& tile, Decisions& decisions) {
  const auto innermost_within = [&](int64_t most) {
    std::span<const Expr> loops = shape.depth;
    while (!loops.empty() && EstimateOf(loops) > most) loops = loops.subspan(1);
    return std::ssize(loops);
  };
  return decisions.Make(
      "unrolled_taps", innermost_within(kMaxUnrolledTaps),
      Between(0, innermost_within(kMaxUnrolledProducts / tile.rows / tile.vectors)));
}

// With open dimensions, the addresses of a window's rows take divisions. A plain product may have
// only one row, and then needs its columns as tasks.
bool ChooseWholeRows(const ContractionShape& shape, const TilePlan& plan, Decisions& decisions) {
  if (!plan.rows_outside || shape.rows.empty()) return false;
  const bool has_many =
      HeightOf(shape).is_constant()
          ? EstimateOf(shape.batch) * RowTilesOf(shape, plan.tile) >= 4 * kWantedTasks
          : shape.depth.size() > 1;
  return decisions.Whether("whole_rows", has_many);
}

// A small image has few rows, so its many channels are divided among tasks too.
int64_t TilesOfSlidingTask(const ContractionShape& shape, const TilePlan& plan) {
  const Expr tiles = ColumnTilesOf(shape, plan.tile);
  if (!tiles.is_constant() || tiles.value() < 2 * kMostTilesOfSlidingTask) return 1;
  return DivisorsOf(tiles.value(), 1, kMostTilesOfSlidingTask).back();
}

// A task holds the sums of all its tiles, so a narrow product would have only a few. One thread
// does the tasks of a panel one after another, and finds the panel still in its cache.
int64_t ChooseTaskTiles(const ContractionShape& shape, const TilePlan& plan, Decisions& decisions) {
  const int64_t tiles = RowTilesPerPanel(shape, plan);
  const int64_t chunks =
      HeightOf(shape).is_constant() ? DivideUp(RowTilesOf(shape, plan.tile), tiles) : 1;
  const int64_t tasks = EstimateOf(shape.batch) * chunks *
                        DivideUp(EstimateOf(ColumnTilesOf(shape, plan.tile)), plan.panel_tiles);
  const int64_t parts = std::min(DivideUp(kWantedTasks, std::max<int64_t>(tasks, 1)),
                                 tiles * plan.tile.rows / kLeastRowsInTask);
  return parts > 1 && decisions.Whether("split_rows", true) ? DivideUp(tiles, parts) : 0;
}

// The CPU's own prefetchers do not keep up with a tile's many short runs. That matters once the
// image or the result has left the second cache.
bool ChooseFetches(const Problem& problem, const TilePlan& plan, Decisions& decisions) {
  const ContractionShape& shape = problem.shape;
  if (shape.rows.empty() || !shape.result_is_contiguous || plan.is_blocked() || plan.tile_words > 0)
    return false;
  const int64_t room = problem.target.l2_bytes;
  if (!shape.slides)
    return decisions.Whether("fetch",
                             !ProveAtMost(shape.result_bytes, plan.rows_outside ? room : room / 2));
  return !shape.batch.empty() && problem.depth <= kMaxFetchedTaps &&
         std::ranges::all_of(shape.depth, &Expr::is_constant) &&
         decisions.Whether("fetch", !ProveAtMost(shape.row_operand_bytes, room));
}

int64_t ChooseUnrolledSteps(const ContractionShape& shape, const TilePlan& plan, const Expr& steps,
                            Decisions& decisions) {
  const int64_t products = plan.tile.rows * plan.tile.vectors;
  int64_t count = products <= kLargestSmallTile ? 4 : 2;
  if (products > kLargestMediumTile || EstimateOf(shape.rows) <= plan.tile.rows) count = 1;
  while (count > 1 && Mod(steps, count) != 0) count /= 2;
  // The taps along one row of a small filter are too few for a loop.
  if (shape.depth.size() > 1 && steps == kFewTaps) count = kFewTaps;
  return decisions.Make(
      "unrolled_steps", count,
      DivisorsOf(steps.is_constant() ? steps.value() : 1, 1, kMaxUnrolledProducts / products));
}

InnerLoopPlan::Prefetch NextPartOfPanel(const ContractionShape& shape, const TilePlan& plan) {
  using Prefetch = InnerLoopPlan::Prefetch;
  if (plan.is_blocked()) return Prefetch::kNextBlock;
  if (EstimateOf(CeilDiv(ColumnTilesOf(shape, plan.tile), plan.panel_tiles)) > 1)
    return Prefetch::kNextPanel;
  const bool has_more = !shape.panel_batch.empty() && EstimateOf(shape.panel_batch.back()) > 1;
  return has_more ? Prefetch::kNextBatch : Prefetch::kNothing;
}

}  // namespace

TilePlan PlanTiles(const ContractionShape& shape, const Target& target, Decisions& decisions) {
  const Problem problem = ProblemOf(shape, target);
  TilePlan plan = ChooseTile(problem, decisions);
  ChooseLoopOrder(problem, decisions, plan);
  plan.epilogue = ChooseEpilogue(problem, plan, decisions);
  if (shape.slides) {
    plan.unrolled_taps = ChooseUnrolledTaps(shape, plan.tile, decisions);
  } else if (!shape.rows.empty()) {
    if (plan.tile_words == 0) plan.tails = ChooseTails(HeightOf(shape), plan.tile.rows, decisions);
    const bool reuses_rows = plan.rows_outside || plan.panel_tiles > 1;
    plan.copy_rows = reuses_rows && plan.dot_width == 0 && !shape.depth.empty() &&
                     shape.can_copy_rows && decisions.Whether("copy_rows", false);
  }
  plan.whole_rows = ChooseWholeRows(shape, plan, decisions);
  if (plan.whole_rows && shape.slides) plan.panel_tiles = TilesOfSlidingTask(shape, plan);
  if (plan.is_blocked()) plan.task_tiles = ChooseTaskTiles(shape, plan, decisions);
  plan.fetches = ChooseFetches(problem, plan, decisions);
  return plan;
}

bool PanelIsOuter(const ContractionShape& shape, const TilePlan& plan) {
  return !plan.rows_outside && !shape.rows.empty();
}

bool ShouldCopyPanel(const ContractionShape& shape, const TilePlan& plan, bool is_contiguous,
                     Decisions& decisions) {
  return PanelIsOuter(shape, plan) &&
         decisions.Whether("copy_panel",
                           RowTilesPerPanel(shape, plan) >= (is_contiguous ? kMinTilesToCopy : 2));
}

InnerLoopPlan PlanInnerLoop(const ContractionShape& shape, const TilePlan& plan, const Expr& steps,
                            bool panel_is_packed, Decisions& decisions) {
  InnerLoopPlan inner;
  if (plan.dot_width == 0)
    inner.unrolled_steps = ChooseUnrolledSteps(shape, plan, steps, decisions);
  const InnerLoopPlan::Prefetch next = NextPartOfPanel(shape, plan);
  if (panel_is_packed && next != InnerLoopPlan::Prefetch::kNothing &&
      decisions.Whether("prefetch_panel", PanelIsOuter(shape, plan)))
    inner.prefetch_panel = next;
  inner.prefetch_rows = !plan.is_blocked() && !shape.rows_are_local && !plan.copy_rows &&
                        !shape.rows.empty() && RowTilesPerPanel(shape, plan) > 1 &&
                        decisions.Whether("prefetch_rows", false);
  return inner;
}

}  // namespace kiln::compiler
