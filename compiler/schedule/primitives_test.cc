#include <gmock/gmock.h>

#include <random>
#include <sstream>

#include "compiler/loop/kernel_text.h"
#include "compiler/schedule/schedule.h"

namespace kiln::compiler {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kProduct = R"(kernel() {
  input x : float32[32, 8]  weight w : float32[8, 16]  output y : float32[32, 16]
  local t : float32[32, 16]
  stage { for i < 32  for j < 16  reduce k < 8
          %z = constant float32 0  %a = load x[i, k]  %b = load w[k, j]  %p = mul(%a, %b)
          store t[i, j] add %p from %z }
  stage { for m < 32  for n < 16  %t = load t[m, n]  store y[m, n] copy %t } })";

constexpr const char* kSoftmax = R"(kernel($0) {
  input x : float32[$0, 8]  output y : float32[$0, 8]
  local e : float32[$0, 8]  local s : float32[$0]
  stage { for a < $0  for b < 8  %x = load x[a, b]  %e = exp(%x)  store e[a, b] copy %e }
  stage { for i < $0  reduce k < 8
          %z = constant float32 0  %e = load e[i, k]  store s[i] add %e from %z }
  stage { for m < $0  for n < 8
          %e = load e[m, n]  %s = load s[m]  %q = div(%e, %s)  store y[m, n] copy %q } })";

// The stages are a gather, a reduction that keeps its last element, and a running sum.
constexpr const char* kIrregular = R"(kernel() {
  input x : int64[4, 4]  input table : int64[9]  output y : int64[4, 4]
  local picked : int64[]  local last : int64[]
  stage { %x = load x[0, 0]  %t = load table[g]  %p = let g < 9 (%x, %t)  store picked[] copy %p }
  stage { reduce k < 4  reduce l < 4  %z = index [0]  %x = load x[k, l]
          store last[] copy %x from %z }
  stage ordered y { for m < 4  for n < 4  %y = load y[m, n - 1]  %l = load last[]
                    %s = add(%y, %l)  store y[m, n] copy %s } })";

std::string Words(const std::string& text) {
  std::string words = " ";
  std::istringstream in(text);
  for (std::string word; in >> word;) words += word + " ";
  return words;
}

// Matches a text that has these lines in a row, however they are spaced.
testing::Matcher<std::string> Has(const std::string& lines) {
  return testing::ResultOf(Words, HasSubstr(Words(lines)));
}

std::string After(const std::string& before, const std::string& schedule) {
  Kernel kernel = ParseKernel(before);
  Apply(ParseSchedule(schedule), kernel);
  return PrintKernel(kernel);
}

void ExpectRefusal(const std::string& before, const std::string& schedule, const char* reason) {
  const std::optional<Error> refusal = RefusalOf([&] { After(before, schedule); });
  ASSERT_TRUE(refusal.has_value()) << schedule;
  EXPECT_EQ(refusal->kind(), ErrorKind::kInvalidInput) << schedule;
  EXPECT_THAT(refusal->what(), HasSubstr(reason)) << schedule;
}

TEST(Schedule, ARefusalNamesTheStep) {
  ExpectRefusal(kProduct, "unroll(t, k) unroll(y, k)", "unroll(y, k): the stage y has no loop k");
  ExpectRefusal(kProduct, "inline(z)", "inline(z): there is no stage z");
  ExpectRefusal(kProduct, "fuse(y, m, n)", "fuse(y, m, n): an argument is missing");
  ExpectRefusal(kProduct, "unroll(t, k)\nsplit(y m)", "line 2: expected ')'");
}

TEST(Primitives, SlideKeepsOneWindowAndComputesOnlyItsNewRows) {
  const std::string window = R"(kernel() {
    input x : float32[21, 4]  output y : float32[10, 4]
    local e : float32[21, 4]  local s : float32[10, 4]
    stage { for a < 21  for b < 4  %x = load x[a, b]  %e = exp(%x)  store e[a, b] copy %e }
    stage { for i < 10  for j < 4  reduce k < 3
            %z = constant float32 0  %e = load e[i*2 + k, j]  store s[i, j] add %e from %z }
    stage { for m < 10  for n < 4  %s = load s[m, n]  store y[m, n] copy %s } })";
  EXPECT_THAT(After(window, "compute_at(s, y, m) parallel(y, m) slide(e)"),
              AllOf(Has("local e : float32[3, 4]"), Has("stage in y at m { for a < 3 for b < 4"),
                    HasSubstr("first_task"), Has("load x[a + m*2, b]"),
                    Has("store e[((a + m*2) % 3), b]"), Has("load e[((k + m*2) % 3), n]")));
  for (const char* schedule : {"compute_at(s, y, m) slide(e)", "parallel(y, m) slide(e)",
                               "reorder(y, n, m) compute_at(s, y, m) parallel(y, n) slide(e)",
                               "split(y, m, p, q, 2) compute_at(s, y, q) parallel(y, p) slide(e)"})
    ExpectRefusal(window, schedule, "sliding window");
}

TEST(Primitives, SplitAddsAGuardUnlessTheFactorDivides) {
  EXPECT_THAT(After(kProduct, "split(y, n, n0, n1, 8)"),
              Has("for m < 32  for n0 < 2  for n1 < 8  %0 = load t[m, n0*8 + n1]"));
  EXPECT_THAT(After(kProduct, "split(t, k, k0, k1, 3)"),
              Has("reduce k0 < 3  reduce k1 < 3  where (k0*3 + k1 < 8)"));
  EXPECT_THAT(After(kSoftmax, "split(y, m, m0, m1, 4)"),
              Has("for m0 < (($0 + 3) / 4)  for m1 < 4  for n < 8  where (m0*4 + m1 < $0)"));
  EXPECT_THAT(After(kProduct, "compute_at(t, y, m) split(y, m, m0, m1, 2)"),
              AllOf(Has("stage in y at m1"), Has("load x[m0*2 + m1, k]")));
  ExpectRefusal(kProduct, "split(y, n, n0, n1, 0)", "a positive factor and two names");
  ExpectRefusal(kProduct, "split(y, n, n0, n0, 2)", "a positive factor and two names");
  ExpectRefusal(kProduct, "split(y, n, n0, k, 2)", "the name k is taken");
  ExpectRefusal(kProduct, "unroll(y, n) split(y, n, n0, n1, 2)", "the loop already has a mode");
}

TEST(Primitives, FuseJoinsAdjacentLoops) {
  EXPECT_THAT(After(kProduct, "fuse(y, m, n, f)"),
              Has("stage { for f < 512  %0 = load t[(f / 16), (f % 16)]"));
  ExpectRefusal(kProduct, "fuse(y, n, m, f)", "the loops are not adjacent");
  ExpectRefusal(kProduct, "fuse(t, j, k, f)", "only one of the loops reduces");
  ExpectRefusal(kProduct, "compute_at(t, y, m) fuse(y, m, n, f)", "another stage runs between");
}

TEST(Primitives, ReorderPermutesOnlyTheNamedLoops) {
  EXPECT_THAT(After(kProduct, "reorder(t, k, i)"), Has("reduce k < 8  for j < 16  for i < 32"));
  ExpectRefusal(kProduct, "reorder(t, k, k)", "k is named twice");
  ExpectRefusal(kProduct, "compute_at(t, y, m) reorder(y, n, m)", "another stage runs at m");
  ExpectRefusal(kIrregular, "reorder(last, l, k)", "the order of this reduction matters");
}

// Counts how often the stage stores each element, in the loops from `depth` on.
void CountStores(const Stage& stage, size_t depth, Substitution& at, std::vector<int>& counts) {
  if (depth < stage.loops.size()) {
    for (int64_t i = 0; i < stage.loops[depth].extent.value(); ++i) {
      at[stage.loops[depth].name] = i;
      CountStores(stage, depth + 1, at, counts);
    }
    return;
  }
  for (const Bound& guard : stage.guards) {
    if (Substitute(guard.index, at).value() >= guard.extent.value()) return;
  }
  ++counts.at(Linearize(Substitute(stage.index, at), {5, 6}).value());
}

TEST(Primitives, AnyMixOfSplitsFusesAndReordersStoresEachElementOnce) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    Kernel kernel = ParseKernel(R"(kernel() { output y : int64[5, 6]
      stage { for i < 5  for j < 6  %v = index [0]  store y[i, j] copy %v } })");
    const std::vector<Loop>& loops = kernel.stages[0].loops;
    std::string text;
    for (int n = 0; n < 5; ++n) {
      const size_t place = random() % loops.size();
      const std::string& loop = loops[place].name;
      const size_t kind = place + 1 == loops.size() ? 0 : random() % 3;
      const std::string step =
          kind == 0   ? Cat("split(y, ", loop, ", o", n, ", i", n, ", ", 1 + random() % 4, ")\n")
          : kind == 1 ? Cat("fuse(y, ", loop, ", ", loops[place + 1].name, ", f", n, ")\n")
                      : Cat("reorder(y, ", loops.back().name, ", ", loop, ")\n");
      Apply(ParseSchedule(step), kernel);
      text += step;
    }
    EXPECT_EQ(PrintSchedule(ParseSchedule(text)), text);
    Substitution at;
    std::vector<int> counts(30);
    CountStores(kernel.stages[0], 0, at, counts);
    ASSERT_THAT(counts, testing::Each(1)) << text;
  }
}

TEST(ScheduleText, KeepsANegativeAmountInBrackets) {
  EXPECT_EQ(PrintSchedule(ParseSchedule("tail(y, i, 2-9)")), "tail(y, i, (-7))\n");
}

TEST(Primitives, ModesAndTailsMarkALoopAndTheVerifierJudgesThem) {
  EXPECT_THAT(After(kProduct, "parallel(y, m) vectorize(y, n) unroll(t, k) tail(t, j, 3)"),
              AllOf(Has("for m < 32 as parallel  for n < 16 as vector"),
                    Has("for j < 16 tails [3]  reduce k < 8 as unrolled")));
  ExpectRefusal(kProduct, "vectorize(y, m)", "must be innermost");
  ExpectRefusal(kProduct, "parallel(t, i)", "the only stage that writes an output");
  ExpectRefusal(kSoftmax, "unroll(y, m)", "too long to unroll");
  ExpectRefusal(kProduct, "tail(t, j, 16)", "cannot have those tails");
}

TEST(Primitives, BindAndThreadsMapLoopsToABlock) {
  EXPECT_THAT(After(kProduct, "threads(y, 64) bind(y, m, team) bind(y, n, thread)"),
              AllOf(Has("kernel() threads 64 {"), Has("for m < 32 as team  for n < 16 as thread")));
  ExpectRefusal(kProduct, "bind(y, n, vector)", "interleaved or thread, not as vector");
  ExpectRefusal(kProduct, "threads(y, 48)", "a power of two");
}

TEST(Primitives, AnOrderedStageOnlyLetsItsIndependentLoopsBeBound) {
  EXPECT_THAT(After(kIrregular, "bind(y, m, thread)"), Has("for m < 4 as thread"));
  ExpectRefusal(kIrregular, "bind(y, n, thread)", "cannot run at the same time");
  ExpectRefusal(kIrregular, "reorder(y, n, m)", "the order of this stage matters");
}

TEST(Primitives, InlineCopiesTheValueIntoEveryReader) {
  EXPECT_THAT(After(kSoftmax, "inline(e)"),
              AllOf(Not(Has("local e")), Has("%1 = load x[i, k]  %2 = exp(%1)  store s[i] add %2"),
                    Has("%0 = load x[m, n]  %1 = exp(%0)  %2 = load s[m]")));
  ExpectRefusal(kSoftmax, "inline(s)", "a reduction cannot be inlined");
  ExpectRefusal(kSoftmax, "inline(y)", "not the only writer of a local buffer");
  ExpectRefusal(kSoftmax, "split(e, b, b0, b1, 2) inline(e)", "split, fused or nested already");
}

TEST(Primitives, ComputeAtTakesOverTheReadersLoopsAndShrinksTheBuffer) {
  EXPECT_THAT(After(kProduct, "split(y, m, m0, m1, 4) compute_at(t, y, m0)"),
              AllOf(Has("local t : float32[4, 16]"),
                    Has("stage in y at m0 { for m1 < 4  for n < 16  reduce k < 8"),
                    Has("%1 = load x[m0*4 + m1, k]  %2 = load w[k, n]"), Has("store t[m1, n]"),
                    Has("%0 = load t[m1, n]  store y[m0*4 + m1, n]")));
  ExpectRefusal(kSoftmax, "compute_at(e, y, m)", "s reads it outside that loop");
  ExpectRefusal(kSoftmax, "compute_at(s, e, a)", "the host must come after the stage");
  ExpectRefusal(kSoftmax, "compute_at(s, y, m) compute_at(s, y, n)", "nested already");
  ExpectRefusal(kIrregular, "compute_at(picked, y, m)", "nothing reads it");
}

TEST(Primitives, ComputeAtComputesAWholeAxisWhereReadersDiffer) {
  EXPECT_THAT(After(kSoftmax, "compute_at(s, y, m) compute_at(e, y, m)"),
              AllOf(Has("local e : float32[8]  local s : float32[]"),
                    Has("stage in y at m { for b < 8  %0 = load x[m, b]"), Has("load e[k]"),
                    Has("%0 = load e[n]  %1 = load s[]")));
}

TEST(Primitives, TrimCopiesTheHostsGuard) {
  const std::string nested = "split(y, m, m0, m1, 6) compute_at(t, y, m0) ";
  EXPECT_THAT(After(kProduct, nested), Not(Has("reduce k < 8  where")));
  EXPECT_THAT(After(kProduct, nested + "trim(t, m1)"), Has("reduce k < 8  where (m0*6 + m1 < 32)"));
  ExpectRefusal(kProduct, "trim(t, i)", "the stage has no host");
  ExpectRefusal(kSoftmax, "compute_at(s, y, m) compute_at(e, y, m) trim(e, m)",
                "not read by its host alone");
}

TEST(Primitives, CacheReadCopiesAnInputInTheOrderOfTheLoops) {
  EXPECT_THAT(After(kProduct, "cache_read(t, w, c)"),
              AllOf(Has("local c : float32[16, 8]"),
                    Has("stage { for j < 16  for k < 8  %0 = load w[k, j]  store c[j, k] copy %0"),
                    Has("%1 = load x[i, k]  %2 = load c[j, k]")));
  ExpectRefusal(kProduct, "cache_read(y, t, c)", "does not read an input t");
  ExpectRefusal(kProduct, "cache_read(y, w, c)", "does not read an input w");
  ExpectRefusal(kProduct, "cache_read(t, w, x)", "the name x is taken");
  ExpectRefusal(kIrregular, "cache_read(picked, table, c)", "the index depends on data");
}

TEST(Primitives, CacheWriteMovesTheWorkAndLeavesACopy) {
  EXPECT_THAT(After(kProduct, "cache_write(t, c)"), Has(R"(store c[i, j] add %3 from %0 }
                     stage { for i < 32  for j < 16  %0 = load c[i, j]  store t[i, j] copy %0 })"));
  ExpectRefusal(kProduct, "compute_at(t, y, m) cache_write(y, c)", "the stage hosts another");
}

TEST(Primitives, FactorKeepsOnePartialResultForEachIteration) {
  EXPECT_THAT(After(kSoftmax, "split(s, k, k0, k1, 3) factor(s, k1, p)"),
              Has(R"(stage { for i < $0  reduce k0 < 3  for k1 < 3  where (k0*3 + k1 < 8)
                             %0 = constant float32 0  %1 = load e[i, k0*3 + k1]
                             store p[i, k1] add %1 from %0 }
                     stage { for i < $0  reduce k1 < 3
                             %0 = constant float32 0  %1 = load p[i, k1]
                             store s[i] add %1 from %0 })"));
  ExpectRefusal(kSoftmax, "factor(s, i, p)", "i is not a reduction that can be split");
  ExpectRefusal(kIrregular, "factor(last, l, p)", "l is not a reduction that can be split");
}

// These steps store the weight as four panels, each of four columns and 32 elements.
constexpr const char* kPanels =
    "split(t, j, j0, j1, 4) reorder(t, k, j1) cache_read(t, w, c) pack(c) ";

TEST(Primitives, PackTurnsACopyIntoTheLayoutOfAWeight) {
  EXPECT_THAT(After(kProduct, kPanels),
              AllOf(Has("weight w : float32[4, 8, 4] packed i0*4 + i1*16 + i2"),
                    Has("load w[j0, k, j1]"), Not(Has("local c"))));
  const char* reason = "not the only reader of a weight, copying it by an affine map";
  ExpectRefusal(kProduct, "cache_read(t, x, c) pack(c)", reason);
  ExpectRefusal(kProduct, "fuse(t, i, j, f) cache_read(t, w, c) pack(c)", reason);
  ExpectRefusal(kProduct, Cat(kPanels, "cache_read(t, w, d) pack(d)"), reason);
}

TEST(Primitives, PrefetchSpreadsTheNextTileOverThisOnesSteps) {
  EXPECT_THAT(After(kProduct, Cat(kPanels, "prefetch(t, w, j0, k)")),
              Has("for j1 < 4  prefetch w[j0*32 + k*4 + 32] at k  %0"));
  ExpectRefusal(kProduct, "prefetch(y, w, m, n)", "the stage does not read w");
  ExpectRefusal(kProduct, "prefetch(t, w, i, k)", "the tiles are not evenly spaced");
  ExpectRefusal(kProduct, "prefetch(t, w, k, j)", "j is not a loop of the stage inside k");
}

TEST(Primitives, TensorizeAndPipelineNeedAStageThatSuitsTheInstruction) {
  EXPECT_THAT(
      After(kProduct, "threads(y, 128) pipeline(t, k, 3) tensorize(t, block)"),
      Has(R"(stage instruction "block" { for i < 32  for j < 16  reduce k < 8 pipeline 3)"));
  ExpectRefusal(kProduct, "tensorize(t, block)", "no instruction block that does its work");
  ExpectRefusal(kProduct, "threads(y, 128) tensorize(y, block)", "no instruction block");
  ExpectRefusal(kProduct, "tensorize(t, dot)", "no instruction dot");
  ExpectRefusal(kProduct, "pipeline(y, k, 3)", "has no loop k");
}

}  // namespace
}  // namespace kiln::compiler
