// The rewrites that save arithmetic, copies or waiting: Winograd's and Strassen's algorithms,
// concats in place and split reductions. The reference evaluator runs the model as it was imported.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "compiler/ir/builder.h"
#include "compiler/reference/tolerance.h"
#include "compiler/schedule/rules.h"
#include "tests/support/small_integers.h"

namespace kiln::tests {
namespace {

using compiler::Op;
using compiler::Target;
using compiler::Tensor;

using enum ElementType;

class Rewrites : public SmallIntegers {
 protected:
  using Runs = std::vector<std::vector<Tensor>>;
  using Build = std::function<Compiled(const Settings&)>;

  // Compares with the reference on each kind of CPU, and expects three threads to give the bits
  // that one does. Returns the number of groups that end in `op`.
  size_t Check(const Build& build, const Runs& runs, const client::CompileOptions& options, Op op,
               double tolerance = 0) {
    std::vector<Tensor> expected;
    size_t groups = 0;
    for (const Target& target : DistinctCpusHere()) {
      Settings settings{std::string(target.name), options};
      if (at_random_)
        settings.schedule = [&](compiler::Kernel& kernel) {
          ScheduleAtRandom(kernel, target, random_);
        };
      const Compiled model = build(settings);
      for (size_t i = 0; i < runs.size(); ++i) {
        if (i == expected.size()) expected.push_back(model.Reference(runs[i])[0]);
        const Tensor result = model.Run(runs[i])[0];
        EXPECT_LE(compiler::RelativeError(expected[i], result), tolerance)
            << target.name << ", run " << i;
        EXPECT_TRUE(model.Run(runs[i], 3)[0].Bytes() == result.Bytes())
            << target.name << ", run " << i;
      }
      groups = model.GroupsOf(op);
    }
    return groups;
  }

  static Build FromText(const std::string& text) {
    return [text](const Settings& settings) { return Compiled(text, settings); };
  }

  int64_t Between(int64_t least, int64_t most) {
    return std::uniform_int_distribution(least, most)(random_);
  }

  size_t CheckWinograd(const std::string& text, const Runs& runs, int level = 2) {
    SCOPED_TRACE(text.substr(0, 60) + text.substr(text.rfind('>')));
    return Check(FromText(text), runs, {.level = level, .winograd = true}, Op::kWinogradOutput,
                 1e-5);
  }

  // A model whose weight is too large for the text syntax.
  static Build ProductWith(const compiler::Exprs& shape, const Tensor& weight, bool transposed) {
    return [=](const Settings& settings) {
      compiler::Model model{.input_names = {"x"}, .output_names = {"y"}};
      if (!shape[0].is_constant()) model.symbol_names = {"N"};
      compiler::Builder b(model.graph, "product");
      const compiler::Value x = b.Input({kFloat32, shape});
      const compiler::Value w = b.Make(Op::kWeight, {}, {kFloat32, compiler::ToExprs(weight.shape)},
                                       {{"index", compiler::Expr(0)}});
      model.graph.outputs = {
          b.Map(Op::kAbs, {b.MatMul(x, transposed ? b.Transpose(w, {1, 0}) : w)})};
      return Compiled(std::move(model), {weight}, settings);
    };
  }

  bool at_random_ = false;  // Whether kernels get the schedules of tuning's candidates.
};

TEST_F(Rewrites, WinogradTakesAnySizesPaddingAndChannels) {
  for (int round = 0; round < 6; ++round) {
    const Shape image = {Between(1, 2), Between(24, 41), Between(9, 14), Between(9, 14)};
    const Shape pads = {Between(0, 2), Between(0, 2), Between(0, 3), Between(0, 3)};
    const std::string text = Cat("g (", Declared(kFloat32, image, "x"), ") => (float[?,?,?,?] y) <",
                                 Weight(kFloat32, {Between(30, 45), image[1], 3, 3}, "w"),
                                 "> { y = Conv<pads=[", Join(pads), "]>(x, w) }");
    EXPECT_EQ(CheckWinograd(text, {{Random(kFloat32, image)}}, round % 3), 1);
  }
}

TEST_F(Rewrites, WinogradTakesOpenDimensionsAndChannelsInParts) {
  for (const auto& [channels, filters] : {std::pair(261, 24), std::pair(24, 261)}) {
    const std::string text = Cat("g (float[N,", channels, ",H,W] x) => (float[?,?,?,?] y) <",
                                 Weight(kFloat32, {filters, channels, 3, 3}, "w"),
                                 "> { y = Conv<pads=[1,1,1,1]>(x, w) }");
    EXPECT_EQ(CheckWinograd(text, {{Random(kFloat32, {2, channels, 5, 3})},
                                   {Random(kFloat32, {1, channels, 1, 1})},
                                   {Random(kFloat32, {0, channels, 4, 4})}}),
              1);
  }
}

TEST_F(Rewrites, WinogradChoosesSmallTilesForASmallImage) {
  const std::string text =
      Cat("g (float[1,64,5,7] x) => (float[?,?,?,?] y) <", Weight(kFloat32, {64, 64, 3, 3}, "w"),
          "> { y = Conv<pads=[1,1,1,1]>(x, w) }");
  // Tiles of 2 only add, subtract and halve, which is exact for small integers.
  EXPECT_EQ(Check(FromText(text), {{Random(kFloat32, {1, 64, 5, 7})}}, {.winograd = true},
                  Op::kWinogradOutput),
            1);
}

TEST_F(Rewrites, WinogradKeepsEveryKindOfEpilogue) {
  const std::string weights =
      Cat(Weight(kFloat32, {33, 33, 3, 3}, "w"), ",", Weight(kFloat32, {33, 33, 3, 3}, "v"), ",",
          Weight(kFloat32, {33}, "b"), ",", Weight(kFloat32, {11}, "r"), ", float[1] s = {0.01}");
  for (const char* rest : {
           "d = Mul(c, s)  e = Sigmoid(d)  y = Mul(c, e)",                // The sum is read twice.
           "d = Conv<pads=[1,1,1,1]>(x, v)  e = Add(c, d)  y = Relu(e)",  // Two meet in one sum.
           "d = Relu(c)  e = Conv<pads=[1,1,1,1]>(d, v)  f = Add(e, d)  y = LeakyRelu(f)",
           "d = Mul(c, r)  y = Add(d, x)",  // A factor for each column, and a row-major operand.
           "d = Relu(c)  e = GlobalMaxPool(d)  y = Mul(d, e)",
       }) {
    const std::string text = Cat("g (float[2,33,10,11] x) => (float[?,?,?,?] y) <", weights,
                                 "> { c = Conv<pads=[1,1,1,1]>(x, w, b)  ", rest, " }");
    EXPECT_GE(CheckWinograd(text, {{Random(kFloat32, {2, 33, 10, 11})}}), 1);
  }
}

TEST_F(Rewrites, WinogradLeavesOtherConvolutionsAlone) {
  for (const auto& [attributes, channels] :
       {std::pair("strides=[2,1]", 32), std::pair("dilations=[1,2]", 32),
        std::pair("group=2", 64)}) {
    const Shape image = {1, channels, 12, 12};
    EXPECT_EQ(CheckWinograd(Cat("g (", Declared(kFloat32, image, "x"), ") => (float[?,?,?,?] y) <",
                                Weight(kFloat32, {32, 32, 3, 3}, "w"), "> { y = Conv<", attributes,
                                ">(x, w) }"),
                            {{Random(kFloat32, image)}}),
              0);
  }
}

TEST_F(Rewrites, WinogradSpreadsAnInfinityNoFurtherThanTheTilesThatReadIt) {
  const Compiled model(
      Cat("g (float[1,32,16,16] x) => (float[?,?,?,?] y) <", Weight(kFloat32, {32, 32, 3, 3}, "w"),
          "> { y = Conv<pads=[1,1,1,1]>(x, w) }"),
      {.options = {.winograd = true}});
  Tensor x = Random(kFloat32, {1, 32, 16, 16});
  x.data[5 * 16 + 6].real = std::numeric_limits<double>::infinity();
  const Tensor y = model.Run({x})[0];
  for (int64_t i = 0; i < std::ssize(y.data); ++i) {
    const int64_t row = i / 16 % 16;
    const int64_t column = i % 16;
    const bool is_finite = std::isfinite(y.data[i].real);
    ASSERT_TRUE(is_finite || (row / 4 == 1 && column / 4 == 1)) << i;
    ASSERT_TRUE(!is_finite || std::abs(row - 5) > 1 || std::abs(column - 6) > 1) << i;
  }
}

TEST_F(Rewrites, StrassenIsExactOnSmallIntegers) {
  const client::CompileOptions options{.strassen = true};
  // The product is a group by itself only if the pass has taken it.
  EXPECT_EQ(Check(ProductWith({50, 514}, Random(kFloat32, {514, 518}), false),
                  {{Random(kFloat32, {50, 514})}}, options, Op::kContract),
            1);
  EXPECT_EQ(Check(ProductWith({compiler::Symbol(0), 49, 400}, Random(kFloat32, {770, 400}), true),
                  {{Random(kFloat32, {1, 49, 400})}, {Random(kFloat32, {0, 49, 400})}}, options,
                  Op::kContract),
            1);
  EXPECT_EQ(Check(ProductWith({compiler::Symbol(0), 514}, Random(kFloat32, {514, 518}), false),
                  {{Random(kFloat32, {3, 514})}}, options, Op::kContract),
            0);
}

TEST_F(Rewrites, ProducersWriteIntoAConcat) {
  for (const bool at_random : {false, true}) {
    at_random_ = at_random;
    for (const char* shape : {"2,5,13,11", "N,5,H,W"}) {
      const std::string text =
          Cat("g (float[", shape, "] x) => (float[?,?,?,?] y) <",
              Weight(kFloat32, {19, 5, 1, 1}, "u"), ",", Weight(kFloat32, {3, 5, 3, 3}, "v"), ",",
              Weight(kFloat32, {4, 32, 1, 1}, "w"), R"(> {
          a = Conv(x, u)  b = Relu(a)  c = Conv<pads=[1,1,1,1]>(x, v)
          d = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)
          e = Concat<axis=1>(b, x, c, d)  y = Conv(e, w) })");
      EXPECT_EQ(Check(FromText(text), {{Random(kFloat32, {2, 5, 13, 11})}}, {}, Op::kInsert), 4);
    }
  }
}

TEST_F(Rewrites, AConcatInPlaceMayBeAnOutputOrAPartOfAnother) {
  for (const int axis : {0, 1}) {
    const std::string text =
        Cat("g (float[41,41] x) => (float[?,?] e, float[?,?] y) <", Weight(kFloat32, {41, 41}, "u"),
            ",", Weight(kFloat32, {41, 41}, "v"),
            "> { a = MatMul(x, u)  b = MatMul(x, v)  e = Concat<axis=", axis,
            ">(a, b)  y = Concat<axis=", axis, ">(e, x) }");
    const Compiled model(text);
    EXPECT_EQ(model.GroupsOf(Op::kInsert), 2);
    EXPECT_EQ(model.Results({Random(kFloat32, {41, 41})}).size(), 2);
  }
}

TEST_F(Rewrites, AConvolutionReadsAChannelShuffleWhereItLies) {
  for (const int groups : {2, 3}) {
    const std::string text =
        Cat("g (float[1,20,5,7] x) => (float[?,?,?,?] y) <", Weight(kFloat32, {36, 20, 1, 1}, "u"),
            ",", Weight(kFloat32, {9, 18, 1, 1}, "w"), ", int64[5] parts = {1,", groups,
            ",-1,5,7}, int64[4] whole = {1,36,5,7}", R"(> {
          a = Conv(x, u)  b = Reshape(a, parts)  c = Transpose<perm=[0,2,1,3,4]>(b)
          d = Reshape(c, whole)  e, f = Split<axis=1, num_outputs=2>(d)  y = Conv(f, w) })");
    // Only the input and the output change their layout.
    EXPECT_EQ(Check(FromText(text), {{Random(kFloat32, {1, 20, 5, 7})}}, {}, Op::kCopy), 2);
  }
}

TEST_F(Rewrites, LongReductionsWithFewResultsAreSplit) {
  const std::vector<std::tuple<std::string, Shape, Shape, size_t>> cases = {
      {"ReduceSum", {300'007}, {0}, 2},
      {"ReduceMin", {2, 270'001}, {1}, 2},
      {"ReduceMax", {270'001, 2}, {0}, 2},
      {"ReduceSum", {3, 211, 223}, {1, 2}, 2},
      {"ReduceSum", {40, 61, 67}, {1, 2}, 1}};
  for (const auto& [op, shape, axes, kernels] : cases) {
    const std::string text = Cat(
        "g (", Declared(kFloat32, shape, "x"), ") => (float[",
        Join(std::vector<std::string>(shape.size(), "?")), "] y) <int64[", axes.size(), "] a = {",
        Join(axes), "}> { e = Exp(x)  r = Ceil(e)  n = Min(r, x)  y = ", op, "(n, a) }");
    EXPECT_EQ(Check(FromText(text), {{Random(kFloat32, shape)}}, {}, Op::kReduce), kernels) << text;
  }
}

TEST_F(Rewrites, AnOpenAxisIsSplitIfItHasFewResults) {
  const auto kernels = [&](const std::string& rows, const char* op) {
    Runs runs;
    for (const int64_t length : {0, 1, 4096, 70'001})
      runs.push_back({Random(kFloat32, {3, length})});
    return Check(FromText(Cat("g (float[", rows,
                              ",N] x) => (float[?,?] y) <int64[1] a = {1}> { n = Neg(x)  y = ", op,
                              "(n, a) }")),
                 runs, {}, Op::kReduce);
  };
  EXPECT_EQ(kernels("3", "ReduceSum"), 2);
  EXPECT_EQ(kernels("3", "ReduceMax"), 2);
  EXPECT_EQ(kernels("M", "ReduceSum"), 1);
}

TEST_F(Rewrites, AnImageOfFewPlanesIsNotInterleaved) {
  for (const auto& [channels, attributes, pads] :
       {std::tuple(3, "pads=[1,2,0,3],strides=[2,1]", 1), std::tuple(4, "dilations=[2,1]", 0),
        std::tuple(2, "strides=[3,4]", 0)}) {
    const Build build = FromText(Cat("g (float[2,", channels, ",13,21] x) => (float[?,?,?,?] y) <",
                                     Weight(kFloat32, {19, channels, 5 - channels, channels}, "w"),
                                     "> { y = Conv<", attributes, ">(x, w) }"));
    EXPECT_EQ(Check(build, {{Random(kFloat32, {2, channels, 13, 21})}}, {}, Op::kPad), pads);
    EXPECT_LE(build({}).GroupsOf(Op::kCopy), 1);  // That of the output.
  }
}

TEST_F(Rewrites, ADeepProductWithFewResultsIsSplit) {
  const std::string text =
      "g (float[13,20500] x, float[20500,17] w) => (float[13,17] y) { y = MatMul(x, w) }";
  EXPECT_EQ(Check(FromText(text), {{Random(kFloat32, {13, 20500}), Random(kFloat32, {20500, 17})}},
                  {}, Op::kContract),
            1);
  EXPECT_EQ(Compiled(text).groups(), 2);
}

TEST_F(Rewrites, ANarrowDeepProductHasATaskForEachFewRows) {
  const Build build = ProductWith({131, 4096}, Random(kFloat32, {4096, 130}), false);
  int64_t tasks = 0;
  const Target& target = TargetsHere().back();
  build({.schedule = [&](compiler::Kernel& kernel) {
    compiler::ScheduleByRules(kernel, target);
    tasks = std::max(tasks, kernel.Tasks().value());
  }});
  EXPECT_GE(tasks, 12);
  for (const compiler::Expr& rows : {compiler::Expr(101), compiler::Symbol(0)})
    Check(ProductWith({rows, 2304}, Random(kFloat32, {2304, 35}), false),
          {{Random(kFloat32, {101, 2304})}}, {}, Op::kAbs);
}

TEST_F(Rewrites, AWindowTooWideToPrefetchCompilesForEveryWidthOfVector) {
  const std::string text =
      Cat("g (float[N,16,H,W] x) => (float[?,?,?,?] y) <", Weight(kFloat32, {32, 16, 1, 1}, "w"),
          "> { c = Conv(x, w)  y = MaxPool<kernel_shape=[7,7], strides=[7,7]>(c) }");
  Check(FromText(text), {{Random(kFloat32, {1, 16, 15, 64})}}, {}, Op::kCopy);
  EXPECT_GE(Compiled(text, {"x86-64-v4"}).groups(), 2);
}

// The rows of a tile step on from one another's divisions, and may wrap around more than once.
TEST_F(Rewrites, OpenImagesOfAnyWidthAreReadAtTheRightPixels) {
  for (const auto& [channels, attributes, filter] :
       std::vector<std::tuple<int64_t, std::string, Shape>>{{3, "strides=[2,2]", {8, 3, 3, 3}},
                                                            {17, "strides=[2,1]", {9, 17, 3, 3}},
                                                            {12, "group=3", {12, 4, 3, 3}},
                                                            {520, "group=520", {520, 1, 3, 3}}}) {
    Runs runs;
    for (const int64_t width : {1, 2, 3, 7, 10})
      runs.push_back({Random(kFloat32, {Between(1, 3), channels, Between(1, 4), width})});
    Check(FromText(Cat("g (float[N,", channels, ",H,W] x) => (float[?,?,?,?] y) <",
                       Weight(kFloat32, filter, "w"), "> { y = Conv<pads=[1,1,1,1],", attributes,
                       ">(x, w) }")),
          runs, {}, Op::kCopy);
  }
}

}  // namespace
}  // namespace kiln::tests
