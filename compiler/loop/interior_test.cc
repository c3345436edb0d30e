#include "compiler/loop/interior.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "compiler/loop/kernel_text.h"

namespace kiln::compiler {
namespace {

// Returns a kernel that copies the element of x at `index` to position v*8 + lane.
Kernel CopyFrom(const std::string& index) {
  return ParseKernel(Cat("kernel($0, $1) { input x : float32[$0]  output y : float32[$1]",
                         "  stage { for v < (($1 + 7) / 8)  for lane < 8 as vector",
                         "  where (v*8 + lane < $1)  %x = load x[", index,
                         "]  store y[v*8 + lane] copy %x } }"));
}

std::optional<Interior> InteriorOfCopy(const std::string& index, bool masks_are_cheap = false) {
  const Kernel kernel = CopyFrom(index);
  return InteriorOf(kernel, kernel.stages[0], masks_are_cheap);
}

Expr IndexOfLoad(const Stage& stage) { return stage.Loads()[0]->index[0]; }

std::string StraightIndex(const std::string& index) {
  const std::optional<Interior> interior = InteriorOfCopy(index);
  return interior ? IndexOfLoad(interior->stage).ToString() : "no interior";
}

TEST(Interior, MakesWrappedAndClampedIndicesLinearInTheLanes) {
  EXPECT_EQ(StraightIndex("((v*8 + lane) % $0)"), "((v*8) % $0) + lane");
  EXPECT_EQ(StraightIndex("((v*8 + lane) / $0)"), "((v*8) / $0)");
  EXPECT_EQ(StraightIndex("min(v*8 + lane, $0 - 1)"), "lane + v*8");
  EXPECT_EQ(StraightIndex("max(v*8 + lane - 3, 3 - v*8 - lane)"), "lane + v*8 - 3");
}

TEST(Interior, LeavesRowsThatAreShorterThanAFewVectors) {
  EXPECT_EQ(StraightIndex("((v*8 + lane) / 3)"), "((lane + v*8) / 3)");
}

TEST(Interior, SavesMasksOnlyWhereTheyAreSlow) {
  EXPECT_TRUE(InteriorOfCopy("v*8 + lane - 1"));
  EXPECT_FALSE(InteriorOfCopy("v*8 + lane - 1", true));
  EXPECT_TRUE(InteriorOfCopy("((v*8 + lane) % $0)", true));
}

TEST(Interior, IsAbsentWhereTheGuardsOfTheStageCoverEveryAccess) {
  const Kernel kernel = ParseKernel(R"(
    kernel($0) {
      input x : float32[$0]
      output y : float32[$0]
      stage {
        for v < (($0 + 7) / 8)  for lane < 8 as vector  where (v*8 + lane < $0)
        %x = load x[v*8 + lane]
        store y[v*8 + lane] copy %x
      }
    })");
  EXPECT_FALSE(InteriorOf(kernel, kernel.stages[0], false));
}

// Tries every vector of many sizes, and compares with the original index lane by lane.
TEST(Interior, ReadsTheSameElementsInsideTheBufferWhereverItsTestPasses) {
  for (const std::string index :
       {"v*8 + lane - 5", "$0 - 1 - v*8 - lane", "((v*8 + lane - 3) % $0)",
        "((v*16 + lane*2) / $0)", "((v*8 + lane) / 3)", "((v*8 + lane) % 37)",
        "(($1 - v*8 - lane) % $0)", "min(max(v*8 + lane - 2, 0), $0 - 1)",
        "min(((v*8 + lane - 3) % ($0*2 - 2)), $0*2 - 2 - ((v*8 + lane - 3) % ($0*2 - 2)))"}) {
    const Expr original = IndexOfLoad(CopyFrom(index).stages[0]);
    const std::optional<Interior> interior = InteriorOfCopy(index);
    if (!interior) FAIL() << index;
    int passed = 0;
    for (int64_t size = 0; size < 45; ++size) {
      for (int64_t v = 0; v < 8; ++v) {
        Substitution values = {{"$0", size}, {"$1", 61}, {"v", v}};
        const auto value = [&](const Expr& expr) { return Substitute(expr, values).value(); };
        const auto holds = [&](const Bound& bound) {
          return value(bound.index) >= 0 && value(bound.index) < value(bound.extent);
        };
        if (!std::ranges::all_of(interior->test, holds)) continue;
        ++passed;
        for (int64_t lane = 0; lane < 8; ++lane) {
          values["lane"] = lane;
          ASSERT_EQ(value(IndexOfLoad(interior->stage)), value(original))
              << index << " of " << size << " at " << v;
          ASSERT_TRUE(std::ranges::all_of(interior->holding, holds))
              << index << " of " << size << " at " << v;
        }
      }
    }
    EXPECT_GT(passed, 20) << index;
  }
}

}  // namespace
}  // namespace kiln::compiler
