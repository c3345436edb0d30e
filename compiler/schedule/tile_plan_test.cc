#include "compiler/schedule/tile_plan.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <functional>
#include <random>

#include "base/text.h"
#include "compiler/loop/verify_kernel.h"

namespace kiln::compiler {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Prefetch = InnerLoopPlan::Prefetch;

// This target has 32 registers of 16 lanes, and a cache of 1 MiB.
constexpr const char* kAvx512 = "x86-64-v4";

// Returns the shape of a float32 matrix product with a weight.
ContractionShape MatMul(const Expr& rows, const Expr& depth, const Expr& columns) {
  return {.rows = {rows},
          .columns = columns,
          .depth = {depth},
          .lanes = 16,
          .panel_is_weight = true,
          .row_operand_bytes = rows * depth * 4,
          .can_copy_rows = true};
}

TilePlan Plan(const ContractionShape& shape, const Departures& departures = {},
              const char* target = kAvx512) {
  Decisions decisions(departures);
  return PlanTiles(shape, TargetNamed(target), decisions);
}

std::string TileText(const TilePlan& plan) { return Cat(plan.tile.rows, "x", plan.tile.vectors); }

InnerLoopPlan InnerLoop(const ContractionShape& shape, bool packed = true,
                        const Departures& departures = {}) {
  Decisions decisions(departures);
  const TilePlan plan = PlanTiles(shape, TargetNamed(kAvx512), decisions);
  const Expr steps = plan.is_blocked() ? Expr(plan.depth_block) : shape.depth.back();
  return PlanInnerLoop(shape, plan, steps, packed, decisions);
}

TEST(Decisions, FollowTheRulesUnlessAnotherOptionIsWanted) {
  Decisions decisions(Departures{{"taken", 4}, {"impossible", 3}, {"forced", 2}});
  EXPECT_EQ(decisions.Make("impossible", 2, PowersOfTwo(1, 4)), 2);
  EXPECT_EQ(decisions.Make("forced", 1, {}), 1);
  EXPECT_FALSE(decisions.made().contains("forced"));
  EXPECT_FALSE(decisions.departs());
  EXPECT_EQ(decisions.Make("taken", 5, DivisorsOf(12, 3, 6)), 4);
  EXPECT_THAT(decisions.made().at("taken").options, ElementsAre(3, 4, 5, 6));
  EXPECT_TRUE(decisions.departs());
}

TEST(PlanTiles, ALargeProductFillsTheRegistersAndASmallOneGetsNoMoreThanItNeeds) {
  ContractionShape shape = MatMul(384, 64, 256);
  EXPECT_EQ(TileText(Plan(shape)), "6x4");
  shape.lanes = 8;
  EXPECT_EQ(TileText(Plan(shape, {}, "x86-64-v3")), "6x2");
  EXPECT_EQ(TileText(Plan(MatMul(1, 64, 256))), "1x4");
  EXPECT_EQ(TileText(Plan(MatMul(384, 64, 16))), "8x1");
}

TEST(PlanTiles, SmallWeightsStayInTheCacheWhileLargeOnesGoAPanelAtATime) {
  const ContractionShape small = MatMul(384, 64, 256);
  const ContractionShape large = MatMul(384, 512, 1024);
  EXPECT_TRUE(Plan(small).rows_outside);
  EXPECT_FALSE(PanelIsOuter(small, Plan(small)));
  EXPECT_FALSE(Plan(large).rows_outside);
  EXPECT_TRUE(PanelIsOuter(large, Plan(large)));
}

TEST(PlanTiles, RowsThatOutgrowHalfTheCacheAreCutIntoEvenChunks) {
  EXPECT_EQ(Plan(MatMul(96, 512, 1024)).row_chunk, 0);
  // These are 768 KiB of rows, in 64 tiles.
  EXPECT_EQ(Plan(MatMul(384, 512, 1024)).row_chunk, 32);
}

TEST(PlanTiles, ADeepPanelIsBlockedIfSeveralTilesReadItAndABlockDividesIt) {
  EXPECT_EQ(Plan(MatMul(384, 4096, 256)).depth_block, 512);
  EXPECT_FALSE(Plan(MatMul(384, 1024, 256)).is_blocked());
  EXPECT_FALSE(Plan(MatMul(4, 4096, 256)).is_blocked());
  EXPECT_FALSE(Plan(MatMul(384, 4099, 256)).is_blocked());
  EXPECT_FALSE(Plan(MatMul(384, Expr::Variable("$0"), 256)).is_blocked());
}

TEST(PlanTiles, AShortLastTileGetsItsOwnCodeWhereAFullOneWouldWasteMuch) {
  const auto tails = [](const Expr& rows) {
    return Plan(MatMul(rows, 64, 256), {{"vectors", 4}, {"rows", 6}}).tails;
  };
  EXPECT_THAT(tails(18), IsEmpty());
  EXPECT_THAT(tails(20), ElementsAre(2));
  EXPECT_THAT(tails(602), IsEmpty());
  EXPECT_THAT(tails(Expr::Variable("$0")), ElementsAre(1, 2, 4));
}

TEST(PlanTiles, ADeepProductUnrollsOnlyACheapEpilogueWithRegistersToSpare) {
  ContractionShape shape = MatMul(384, 256, 256);
  EXPECT_EQ(Plan(shape).epilogue, Epilogue::kUnrolled);
  EXPECT_EQ(Plan(shape, {}, "x86-64-v3").epilogue, Epilogue::kVectorsUnrolled);
  shape.epilogue_cost = 40;
  EXPECT_EQ(Plan(shape).epilogue, Epilogue::kVectorsUnrolled);
  shape.depth = {64};
  EXPECT_EQ(Plan(shape, {}, "x86-64-v3").epilogue, Epilogue::kUnrolled);
}

TEST(PlanTiles, NarrowWeightsAreReadInWordsAndAsTilesWhereTheTargetHasThem) {
  const auto bytes = [](int64_t rows, int64_t depth, const char* target) {
    ContractionShape shape = MatMul(rows, depth, 256);
    shape.dot_width = 4;
    return Plan(shape, {}, target);
  };
  EXPECT_EQ(bytes(64, 64, "x86-64-v4-vnni").dot_width, 4);
  EXPECT_EQ(bytes(64, 64, "x86-64-v4-vnni").tile_words, 0);
  EXPECT_EQ(bytes(64, 66, "x86-64-v4-vnni").dot_width, 0);
  EXPECT_EQ(bytes(64, 64, "x86-64-v4-amx").tile_words, 16);
  EXPECT_EQ(bytes(64, 96, "x86-64-v4-amx").tile_words, 12);
  EXPECT_EQ(bytes(1, 64, "x86-64-v4-amx").tile_words, 0);
  EXPECT_EQ(TileText(bytes(64, 64, "x86-64-v4-amx")), "32x2");
  EXPECT_EQ(TileText(bytes(16, 64, "x86-64-v4-amx")), "16x2");
}

TEST(PlanTiles, AWindowSlidesOneVectorAndUnrollsUpToNineTaps) {
  ContractionShape pool{.rows = {56}, .columns = 64, .depth = {3, 3}, .lanes = 16, .slides = true};
  EXPECT_EQ(TileText(Plan(pool)), "8x1");
  EXPECT_TRUE(Plan(pool).rows_outside);
  EXPECT_EQ(Plan(pool).unrolled_taps, 2);
  pool.depth = {5, 5};
  EXPECT_EQ(Plan(pool).unrolled_taps, 1);
}

TEST(PlanTiles, LeavesARegisterForTheProductOfShorts) {
  ContractionShape shape = MatMul(512, 384, 1536);
  shape.lanes = 8;
  EXPECT_EQ(TileText(Plan(shape, {}, "x86-64-v3")), "4x3");
  shape.dot_width = 2;
  shape.multiplies_shorts = true;
  EXPECT_EQ(TileText(Plan(shape, {}, "x86-64-v3")), "6x2");
}

TEST(PlanTiles, WidensThePanelOfAnInputWhereTheProductIsShallowOrNarrow) {
  const auto columns_of_panel = [](int64_t depth, int64_t columns) {
    ContractionShape shape = MatMul(1024, depth, columns);
    shape.panel_is_weight = false;
    const TilePlan plan = Plan(shape);
    return plan.panel_tiles * plan.tile.vectors * shape.lanes;
  };
  EXPECT_EQ(columns_of_panel(64, 1024), 512);
  EXPECT_EQ(columns_of_panel(4096, 128), 128);
  EXPECT_EQ(columns_of_panel(4096, 1024), 48);
}

TEST(ShouldCopyPanel, WaitsForMoreReadersIfThePanelIsAlreadyContiguous) {
  const auto copies = [](int64_t row_tiles, bool is_contiguous, bool rows_outside = false) {
    Decisions by_rule;
    return ShouldCopyPanel(MatMul(row_tiles * 6, 64, 256),
                           {.tile = {6, 4}, .rows_outside = rows_outside}, is_contiguous, by_rule);
  };
  EXPECT_FALSE(copies(1, false));
  EXPECT_TRUE(copies(2, false));
  EXPECT_FALSE(copies(3, true));
  EXPECT_TRUE(copies(4, true));
  EXPECT_FALSE(copies(4, false, true));
}

TEST(PlanInnerLoop, UnrollsSmallerTilesFurtherAndOnlyByADivisorOfTheSteps) {
  EXPECT_EQ(InnerLoop(MatMul(384, 64, 256)).unrolled_steps, 1);
  EXPECT_EQ(InnerLoop(MatMul(384, 64, 32)).unrolled_steps, 2);
  EXPECT_EQ(InnerLoop(MatMul(384, 64, 16)).unrolled_steps, 4);
  EXPECT_EQ(InnerLoop(MatMul(384, 66, 16)).unrolled_steps, 2);
  EXPECT_EQ(InnerLoop(MatMul(384, 65, 16)).unrolled_steps, 1);
  EXPECT_EQ(InnerLoop(MatMul(1, 64, 256)).unrolled_steps, 1);
  EXPECT_EQ(InnerLoop(MatMul(384, 64, 256), true, {{"unrolled_steps", 8}}).unrolled_steps, 8);
}

TEST(PlanInnerLoop, PrefetchesThePartOfALargePackedWeightThatComesNext) {
  EXPECT_EQ(InnerLoop(MatMul(384, 64, 256)).prefetch_panel, Prefetch::kNothing);
  EXPECT_EQ(InnerLoop(MatMul(384, 512, 1024)).prefetch_panel, Prefetch::kNextPanel);
  EXPECT_EQ(InnerLoop(MatMul(384, 512, 1024), false).prefetch_panel, Prefetch::kNothing);
  EXPECT_EQ(InnerLoop(MatMul(384, 4096, 256)).prefetch_panel, Prefetch::kNextBlock);
  ContractionShape heads = MatMul(384, 512, 64);
  heads.batch = heads.panel_batch = {12};
  EXPECT_EQ(InnerLoop(heads).prefetch_panel, Prefetch::kNextBatch);
  EXPECT_FALSE(InnerLoop(heads).prefetch_rows);
  EXPECT_TRUE(InnerLoop(heads, true, {{"prefetch_rows", 1}}).prefetch_rows);
}

ContractionShape RandomShape(const Target& target, std::mt19937& random) {
  const auto extent = [&] {
    if (random() % 8 == 0) return Expr::Variable("$0");
    const auto small = static_cast<int64_t>(1 + random() % 40);
    return Expr(small << (random() % 8));
  };
  const std::array<Expr, 3> extents = {extent(), extent(), extent()};
  ContractionShape shape = MatMul(extents[0], extents[1], extents[2]);
  shape.lanes = target.vector_bytes / 4;
  shape.panel_is_weight = random() % 4 != 0;
  shape.slides = random() % 5 == 0;
  shape.dot_width = random() % 4 == 0 ? 2 << (random() % 2) : 0;
  if (random() % 3 == 0) shape.depth.insert(shape.depth.begin(), 3);
  if (random() % 8 == 0) shape.rows.clear();
  return shape;
}

// Calls `check` with random shapes on every CPU.
void ForRandomShapes(const std::function<void(const ContractionShape&, const Target&)>& check) {
  std::mt19937 random(1);
  for (const Target& target : AllTargets()) {
    for (int trial = 0; trial < 40 && !target.is_gpu() && !testing::Test::HasFailure(); ++trial) {
      const ContractionShape shape = RandomShape(target, random);
      SCOPED_TRACE(Cat(target.name, ", trial ", trial, ": rows ", shape.rows, ", depth ",
                       shape.depth, ", columns ", shape.columns));
      check(shape, target);
    }
  }
}

// Checks what applying a plan relies on.
void ExpectSound(const ContractionShape& shape, const TilePlan& plan) {
  EXPECT_GE(plan.tile.rows, 1);
  EXPECT_GE(plan.tile.vectors, 1);
  // Words, tiles of words and blocks are split off the innermost reducing loop with no guard.
  int64_t unit = 1;
  for (const int64_t factor : {plan.dot_width, plan.tile_words, plan.depth_block})
    unit *= std::max<int64_t>(factor, 1);
  EXPECT_EQ(Mod(shape.depth.back(), unit), 0);
  // A packed weight holds whole panels only.
  if (shape.panel_is_weight) {
    EXPECT_EQ(Mod(CeilDiv(shape.columns, plan.tile.vectors * shape.lanes), plan.panel_tiles), 0);
  }
  EXPECT_THAT(plan.tails, testing::Each(testing::Lt(plan.tile.rows)));
  EXPECT_LE(plan.unrolled_taps, std::ssize(shape.depth));
  EXPECT_TRUE(plan.epilogue != Epilogue::kInterleaved ||
              plan.tile.vectors * shape.lanes <= kMaxLanes);
  EXPECT_TRUE(PanelIsOuter(shape, plan) || (!plan.is_blocked() && plan.row_chunk == 0 &&
                                            (plan.panel_tiles == 1 || plan.whole_rows)));
}

TEST(PlanTiles, TheRulesLeaveRegistersForTheOperands) {
  ForRandomShapes([](const ContractionShape& shape, const Target& target) {
    Decisions by_rule;
    const TilePlan plan = PlanTiles(shape, target, by_rule);
    EXPECT_FALSE(by_rule.departs());
    ExpectSound(shape, plan);
    // The instruction "tiles" has registers of its own.
    if (plan.tile_words > 0) return;
    // A step holds the accumulators, one row of the panel and one element of the other operand.
    // A tile of one row uses each vector of the panel once, so it holds one at a time.
    const int64_t of_panel = plan.tile.rows > 1 ? plan.tile.vectors : 1;
    EXPECT_LE(plan.tile.rows * plan.tile.vectors + of_panel + 1, target.vector_registers);
  });
}

// Returns the value that the plan shows for each decision that PlanTiles may make.
Departures ShownBy(const ContractionShape& shape, const TilePlan& plan) {
  const int64_t run = EstimateOf(shape.depth.back()) / std::max<int64_t>(plan.dot_width, 1);
  return {{"vectors", plan.tile.vectors},
          {"rows", plan.tile.rows},
          {"depth_block", plan.is_blocked() ? plan.depth_block : run},
          {"rows_outside", plan.rows_outside},
          {"row_tiles", plan.row_chunk},
          {"whole_rows", plan.whole_rows},
          {"split_rows", plan.task_tiles > 0},
          {"fetch", plan.fetches},
          {"panel_tiles", plan.panel_tiles},
          {"epilogue", static_cast<int64_t>(plan.epilogue)},
          {"unrolled_taps", plan.unrolled_taps},
          {"tail", !plan.tails.empty()},
          {"copy_rows", plan.copy_rows}};
}

TEST(PlanTiles, EveryOptionThatItOffersIsHonouredAndFitsTheRegisters) {
  ForRandomShapes([](const ContractionShape& shape, const Target& target) {
    Decisions by_rule;
    PlanTiles(shape, target, by_rule);
    for (const auto& [name, decision] : by_rule.made()) {
      for (const int64_t option : decision.options) {
        SCOPED_TRACE(Cat(name, " = ", option));
        Decisions decisions(Departures{{name, option}});
        const TilePlan plan = PlanTiles(shape, target, decisions);
        ExpectSound(shape, plan);
        EXPECT_EQ(decisions.departs(), option != decision.by_rule);
        // Blocks are pointless when one tile covers all the rows, so the plan then has none.
        if (name != "depth_block" || EstimateOf(shape.rows) > plan.tile.rows) {
          EXPECT_EQ(ShownBy(shape, plan).at(name), option);
        }
        // A window keeps the rule's rows when it is given more vectors, so it may not fit.
        if (plan.tile_words == 0 && !(shape.slides && name == "vectors")) {
          EXPECT_LT(plan.tile.rows * plan.tile.vectors, target.vector_registers);
        }
      }
    }
  });
}

}  // namespace
}  // namespace kiln::compiler
