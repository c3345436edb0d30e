#include <gmock/gmock.h>

#include "tests/support/harness.h"

namespace kiln::tests {
namespace {

using testing::ElementsAre;

compiler::Tensor Truth(bool value) { return Integers({}, {value ? 1 : 0}, ElementType::kBool); }

TEST(If, RunsOneBranchWhoseShapeMayDifferFromTheOthers) {
  const Compiled model(R"(g (bool c, float[2] x) => (float[?] y) <float[2] w = {10, 20}> {
    r = If(c) <then_branch = yes () => (float[2] a) { a = Add(x, w) }, else_branch = no () => (float[4] b) { b = Concat<axis=0>(w, x) }>
    y = Neg(r) })");
  EXPECT_THAT(model.Results({Truth(true), Floats({2}, {1, 2})}), ElementsAre("[2] -11, -22"));
  EXPECT_THAT(model.Results({Truth(false), Floats({2}, {1, 2})}),
              ElementsAre("[4] -10, -20, -1, -2"));
}

TEST(If, FoldsAwayWhenItsConditionIsKnown) {
  const Compiled model(R"(g (float[2] x) => (float[2] y) <int64 two = {2}> {
    n = Size(x)  c = Equal(n, two)
    y = If(c) <then_branch = yes () => (float[2] a) { a = Neg(x) }, else_branch = no () => (float b) { b = ReduceSum(x) }> })");
  EXPECT_TRUE(compiler::NodesOf(model.grouped(), compiler::Op::kIf).empty());
  EXPECT_THAT(model.Results({Floats({2}, {1, 2})}), ElementsAre("[2] -1, -2"));
}

TEST(Loop, StopsOnItsConditionOrItsCount) {
  const Compiled model(
      R"(g (int64 most, bool go, float x) => (float last, float[?] all) <float limit = {20}> {
    last, all = Loop(most, go, x) <body = b (int64 i, bool c, float v) => (bool more, float next, float seen) {
      next = Add(v, v)  more = Less(next, limit)  seen = Identity(v) }> })");
  const auto run = [&](int64_t most, bool go) {
    return model.Results({Integers({}, {most}), Truth(go), Floats({}, {3})});
  };
  EXPECT_THAT(run(INT64_MAX, true), ElementsAre("[] 24", "[3] 3, 6, 12"));
  EXPECT_THAT(run(2, true), ElementsAre("[] 12", "[2] 3, 6"));
  EXPECT_THAT(run(5, false), ElementsAre("[] 3", "[0] "));
  EXPECT_THAT(run(-1, true), ElementsAre("[] 3", "[0] "));
}

TEST(Loop, CarriesValuesThatGrowAndSwap) {
  const Compiled model(
      R"(g (int64 n, int64[1] a, int64[1] b) => (int64[1] p, int64[1] q, int64[?] list) {
    p, q, list = Loop(n, "", a, b, a) <body = f (int64 i, bool c, int64[1] u, int64[1] v, int64[?] so_far) => (bool c, int64[1] v, int64[1] sum, int64[?] longer) {
      sum = Add(u, v)  longer = Concat<axis=0>(so_far, v) }> })");
  EXPECT_THAT(model.Results({Integers({}, {5}), Integers({1}, {1}), Integers({1}, {1})}),
              ElementsAre("[1] 8", "[1] 13", "[6] 1, 1, 2, 3, 5, 8"));
}

TEST(Loop, RefusesAScanOutputThatChangesItsShape) {
  const Compiled model(
      R"(g (int64 n, float[3] x) => (float[?,?] pairs) <int64[1] two = {2}, int64[1] zero = {0}> {
    pairs = Loop(n, "") <body = b (int64 i, bool c) => (bool c, float[?] pair) {
      start = Unsqueeze(i, zero)  end = Add(start, two)  pair = Slice(x, start, end) }> })");
  const compiler::Tensor x = Floats({3}, {1, 2, 3});
  EXPECT_THAT(model.Results({Integers({}, {2}), x}), ElementsAre("[2, 2] 1, 2, 2, 3"));
  EXPECT_THAT(ErrorOf([&] { model.Run({Integers({}, {3}), x}); }),
              testing::HasSubstr("the same shape in every iteration"));
}

TEST(Loop, MayHoldBranchesAndLoops) {
  const Compiled model(R"(g (int64 n) => (int64 total) <int64 zero = {0}, int64 two = {2}> {
    total = Loop(n, "", zero) <body = outer (int64 i, bool c, int64 sum) => (bool c, int64 next) {
      rest = Mod(i, two)  even = Equal(rest, zero)
      next = If(even) <else_branch = no () => (int64 same) { same = Identity(sum) }, then_branch = yes () => (int64 more) {
        more = Loop(i, "", sum) <body = inner (int64 j, bool d, int64 s) => (bool d, int64 t) { t = Add(s, j) }> }> }> })");
  EXPECT_THAT(model.Results({Integers({}, {7})}), ElementsAre("[] 22"));
}

TEST(Loop, OnConstantsFoldsAwayWithItsSequence) {
  const Compiled model(R"(g (int64[12] x) => (int64[12] y) <int64 n = {12}> {
    empty = SequenceEmpty<dtype=7>()
    squares = Loop(n, "", empty) <body = b (int64 i, bool c, seq(int64) s) => (bool c, seq(int64) t) { q = Mul(i, i)  t = SequenceInsert(s, q) }>
    all = ConcatFromSequence<axis=0, new_axis=1>(squares)  y = Add(x, all) })");
  EXPECT_EQ(model.groups(), 1);
  EXPECT_THAT(model.Results({Integers({12}, std::vector<int64_t>(12, 1))}),
              ElementsAre("[12] 1, 2, 5, 10, 17, 26, 37, 50, 65, 82, 101, 122"));
}

TEST(Scan, RunsBackwardsAlongAnOpenAxis) {
  const Compiled model(R"(g (float[1] start, float[1,T] x) => (float[1] end, float[1,T] sums) {
    end, sums = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1], scan_output_directions=[1],
      body = b (float[1] s, float[1] v) => (float[1] t, float[1] u) { t = Add(s, v)  u = Identity(t) }> })");
  EXPECT_THAT(model.Results({Floats({1}, {100}), Floats({1, 3}, {1, 2, 3})}),
              ElementsAre("[1] 106", "[1, 3] 106, 105, 103"));
}

}  // namespace

}  // namespace kiln::tests
