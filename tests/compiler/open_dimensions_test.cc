#include <gmock/gmock.h>

#include "tests/support/harness.h"

namespace kiln::tests {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(OpenDimensions, EitherSideMayTurnOutToBeOne) {
  const Compiled model(
      "g (int64[P] a, int64[Q] b) => (int64[?] y) { t = Sub(a, b)  y = Mul(t, a) }");
  EXPECT_THAT(model.Results({Integers({3}, {1, 2, 3}), Integers({1}, {1})}),
              ElementsAre("[3] 0, 2, 6"));
  EXPECT_THAT(model.Results({Integers({1}, {5}), Integers({2}, {1, 2})}),
              ElementsAre("[2] 20, 15"));
  EXPECT_THAT(model.Results({Integers({2}, {5, 6}), Integers({2}, {1, 2})}),
              ElementsAre("[2] 20, 24"));
  EXPECT_THAT(model.Results({Integers({1}, {5}), Integers({0}, {})}), ElementsAre("[0] "));
  EXPECT_EQ(
      ErrorOf([&] { model.Run({Integers({2}, {1, 2}), Integers({3}, {1, 2, 3})}); }),
      "node Sub \"t\": cannot broadcast the shapes [P] and [Q]; the inputs are 'a' [2], 'b' [3]");
}

TEST(OpenDimensions, ANameIsOnlyAHint) {
  const Compiled model("g (float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }");
  EXPECT_THAT(model.Results({Floats({1}, {1}), Floats({2}, {1, 2})}), ElementsAre("[2] 2, 3"));
  EXPECT_THAT(ErrorOf([&] { model.Run({Floats({3}, {1, 2, 3}), Floats({2}, {1, 2})}); }),
              testing::HasSubstr("cannot broadcast"));
}

TEST(OpenDimensions, BroadcastSumsOfNamesakesCanMeetInAProduct) {
  const Compiled model(R"(g (float[N] a, float[N] b, float[N] c, float[N] d) => (float y) {
    ab = Concat<axis = 0>(a, b)  cd = Concat<axis = 0>(c, d)  p = Add(ab, cd)
    ac = Concat<axis = 0>(a, c)  bd = Concat<axis = 0>(b, d)  q = Add(ac, bd)
    y = MatMul(p, q) })");
  EXPECT_THAT(
      model.Results({Floats({1}, {1}), Floats({1}, {2}), Floats({1}, {3}), Floats({1}, {4})}),
      ElementsAre("[] 54"));
}

TEST(OpenDimensions, ShapeArithmeticNeedsNoKernel) {
  const Compiled model(
      R"(g (float[B,S,4] x) => (float[?,?] y) <int64 zero = {0}, int64[1] front = {0}, int64[1] rest = {-1}, int64 two = {2}> {
    shape = Shape(x)  batch = Gather(shape, zero)  twice = Mul(batch, two)  listed = Unsqueeze(twice, front)
    target = Concat<axis=0>(listed, rest)  r = Reshape(x, target)  y = Neg(r) })");
  EXPECT_EQ(model.groups(), 1);
  EXPECT_THAT(model.Results({Floats({1, 1, 4}, {1, 2, 3, 4})}),
              ElementsAre("[2, 2] -1, -2, -3, -4"));
}

TEST(OpenDimensions, ATableThatIsTooShortIsRefused) {
  const Compiled model(
      R"(g (float[S] x) => (float[S] y) <float[3] table = {10, 20, 30}, int64[1] zero = {0}> {
    length = Shape(x)  part = Slice(table, zero, length)  y = Add(x, part) })");
  EXPECT_THAT(model.Results({Floats({2}, {1, 2})}), ElementsAre("[2] 11, 22"));
  EXPECT_THAT(ErrorOf([&] { model.Run({Floats({4}, {1, 2, 3, 4})}); }),
              AllOf(HasSubstr("node Add"), HasSubstr("'x' [4]")));
}

TEST(OpenDimensions, AnImageSmallerThanItsFilterIsRefused) {
  const Compiled model(
      "g (float[1,1,W] x) => (float[1,1,?] y) <float[1,1,4] w = {1, 1, 1, 1}> { y = Conv(x, w) }");
  EXPECT_THAT(ErrorOf([&] { model.Run({Floats({1, 1, 1}, {1})}); }),
              HasSubstr("is larger than an input of shape [1, 1, W]"));
}

TEST(OpenDimensions, AShapeMayArriveAsData) {
  const Compiled model("g (int64[2,3] x, int64[2] s) => (int64[?,?] y) { y = Reshape(x, s) }");
  const compiler::Tensor x = Integers({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(model.Results({x, Integers({2}, {-1, 2})}), ElementsAre("[3, 2] 1, 2, 3, 4, 5, 6"));
  EXPECT_THAT(model.Results({x, Integers({2}, {0, -1})}), ElementsAre("[2, 3] 1, 2, 3, 4, 5, 6"));
  for (const std::vector<int64_t>& bad :
       {std::vector<int64_t>{4, -1}, {-1, -1}, {-2, -3}, {7, 1}}) {
    EXPECT_THAT(ErrorOf([&] { model.Run({x, Integers({2}, bad)}); }), HasSubstr("node Reshape"));
  }
}

TEST(OpenDimensions, ASizeThatIsClampedKeepsItsValueAsData) {
  const Compiled model(
      "g (int64[2] x, int64[1] end) => (int64[?] y, int64[1] z) <int64[1] zero = {0}> { y = "
      "Slice(x, zero, end)  z = Neg(end) }");
  EXPECT_THAT(model.Results({Integers({2}, {1, 2}), Integers({1}, {INT64_MAX})}),
              ElementsAre("[2] 1, 2", "[1] -9223372036854775807"));
  const Compiled range(
      "g (int64 limit) => (int64[?] y) <int64 zero = {0}, int64 step = {4000000000000}> { y = "
      "Range(zero, limit, step) }");
  EXPECT_THAT(range.Results({Integers({}, {4000000000001})}), ElementsAre("[2] 0, 4000000000000"));
}

TEST(OpenDimensions, ASizeMayDependOnData) {
  const Compiled model(
      "g (float[4] x) => (int64[1,?] y) <int64 one = {1}> { places = NonZero(x)  y = Add(places, "
      "one) }");
  EXPECT_THAT(model.Results({Floats({4}, {0, 5, 0, 7})}), ElementsAre("[1, 2] 2, 4"));
  EXPECT_THAT(model.Results({Floats({4}, {0, 0, 0, 0})}), ElementsAre("[1, 0] "));
}

}  // namespace

}  // namespace kiln::tests
