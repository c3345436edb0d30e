// Kernels that have a product and more than its epilogue: siblings, and producers in bands of rows.
// The reference evaluator runs the model as it was imported.

#include <gmock/gmock.h>

#include "compiler/loop/kernel_text.h"
#include "compiler/reference/tolerance.h"
#include "compiler/schedule/rules.h"
#include "tests/support/small_integers.h"

namespace kiln::tests {
namespace {

using compiler::Op;
using compiler::Target;
using compiler::Tensor;

using enum ElementType;
using testing::Each;
using testing::ElementsAre;

class MergedProducts : public SmallIntegers {
 protected:
  // Compares with the reference on each kind of CPU and on several numbers of threads, with the
  // rules and with a candidate of tuning. Returns the operations that reduce in each group that has
  // a product.
  std::vector<std::string> Check(const std::string& text, const std::vector<Shape>& shapes,
                                 double tolerance = 0, const client::CompileOptions& options = {}) {
    SCOPED_TRACE(text.substr(0, 60) + text.substr(text.rfind("> {")));
    std::vector<Tensor> inputs;
    inputs.reserve(shapes.size());
    for (const Shape& shape : shapes) inputs.push_back(Random(kFloat32, shape));
    std::vector<Tensor> expected;
    std::vector<std::string> groups;
    for (const Target& target : DistinctCpusHere()) {
      for (const bool by_rules : {false, true}) {
        const auto schedule = [&](compiler::Kernel& kernel) {
          if (by_rules) {
            EXPECT_EQ(compiler::ScheduleByRules(kernel, target).fallback, "");
          } else {
            ScheduleAtRandom(kernel, target, random_);
          }
          kernel = compiler::ParseKernel(compiler::PrintKernel(kernel));
        };
        const Compiled model(text, {std::string(target.name), options, schedule});
        if (expected.empty()) expected = model.Reference(inputs);
        const std::vector<Tensor> results = model.Run(inputs);
        for (size_t i = 0; i < results.size(); ++i)
          EXPECT_LE(compiler::RelativeError(expected[i], results[i]), tolerance) << target.name;
        EXPECT_TRUE(model.Run(inputs, 5)[0].Bytes() == results[0].Bytes()) << target.name;
        groups = SumsInGroups(model);
      }
    }
    return groups;
  }

  static std::vector<std::string> SumsInGroups(const Compiled& model) {
    std::vector<std::string> groups;
    for (const compiler::Node* group : compiler::NodesOf(model.grouped(), Op::kGroup)) {
      std::vector<Op> sums;
      for (const auto& node : group->regions[0].nodes) {
        if (node->op == Op::kContract || node->op == Op::kReduce || node->op == Op::kWindow)
          sums.push_back(node->op);
      }
      if (std::ranges::count(sums, Op::kContract) > 0) groups.push_back(Join(sums, " "));
    }
    return groups;
  }

  // Returns a model that expands, filters depthwise and projects, with these attributes of the
  // filter.
  std::string InvertedBlock(const std::string& input, int64_t channels, int64_t taps,
                            const std::string& attributes) {
    return Cat("g (", input, " x) => (float[?,?,?,?] y) <",
               Weight(kFloat32, {channels, 3, 1, 1}, "e"), ",", Weight(kFloat32, {channels}, "b"),
               ",", Weight(kFloat32, {channels, 1, taps, taps}, "d"), ",",
               Weight(kFloat32, {9, channels, 1, 1}, "p"),
               "> { wide = Conv(x, e, b)  active = Relu(wide)  filtered = Conv<group=", channels,
               ",", attributes, ">(active, d)  positive = Abs(filtered)  y = Conv(positive, p) }");
  }
};

TEST_F(MergedProducts, SiblingsShareOneKernel) {
  for (const auto& [rows, depth, columns] :
       {std::tuple(1, 40, 50), std::tuple(37, 21, 70), std::tuple(14, 2304, 20)}) {
    const std::string weights =
        Cat(Weight(kFloat32, {depth, columns}, "a"), ",", Weight(kFloat32, {depth, columns}, "b"),
            ",", Weight(kFloat32, {depth, columns}, "c"), ",", Weight(kFloat32, {columns}, "bias"));
    const std::string input =
        Cat("g (float[", rows == 37 ? "N" : Cat(rows), ",", depth, "] x) => ");
    EXPECT_THAT(
        Check(Cat(input, "(float[?,?] q, float[?,?] k, float[?,?] v) <", weights,
                  "> { q = MatMul(x, a)  k = Gemm(x, b, bias)  p = MatMul(x, c)  v = Relu(p) }"),
              {{rows, depth}}),
        ElementsAre("contract contract contract"));
    EXPECT_THAT(
        Check(Cat(input, "(float[?,?] y) <", weights,
                  "> { g = MatMul(x, a)  s = Sign(g)  u = MatMul(x, b)  y = Mul(s, u) }"),
              {{rows, depth}}, 0, {.precision = client::Precision::kBf16}),
        Each(depth % 2 == 0 ? "contract" : "contract contract"));  // An odd depth stays float32.
  }
}

TEST_F(MergedProducts, AGateNeverReachesMemory) {
  const std::string text =
      Cat("g (float[2,19,24] x) => (float[?,?,?] y) <", Weight(kFloat32, {24, 45}, "a"), ",",
          Weight(kFloat32, {24, 45}, "b"),
          "> { g = MatMul(x, a)  s = Sigmoid(g)  t = Mul(g, s)  u = MatMul(x, b)  y = Mul(t, u) }");
  EXPECT_THAT(Check(text, {{2, 19, 24}}, 1e-6), ElementsAre("contract contract"));
  EXPECT_EQ(compiler::NodesOf(Compiled(text).grouped(), Op::kGroup).at(0)->types.size(), 1);
}

TEST_F(MergedProducts, ProductsOfOtherRowsOrOfOneAnotherStayApart) {
  const std::string start =
      Cat("g (float[20,20] x) => (float[?,?] y, float[?,?] z) <", Weight(kFloat32, {20, 20}, "a"),
          ",", Weight(kFloat32, {20, 20}, "b"));
  for (const char* second : {"z = Gemm<transA=1>(x, b)", "z = MatMul(x, a)  ", "z = MatMul(x, y)",
                             "t = Transpose(y)  z = Gemm(x, b, t)"}) {
    EXPECT_THAT(Check(Cat(start, "> { p = MatMul(x, a)  y = Abs(p) ", second, " }"), {{20, 20}}),
                Each("contract"));
  }
}

TEST_F(MergedProducts, AnInvertedBlockWithAStrideIsOneKernel) {
  const char* all = "contract contract contract";
  EXPECT_THAT(Check(InvertedBlock("float[N,3,101,107]", 52, 3, "strides=[2,2],pads=[1,1,1,1]"),
                    {{2, 3, 101, 107}}),
              ElementsAre(all));
  EXPECT_THAT(Check(InvertedBlock("float[1,3,90,120]", 52, 3, "strides=[2,2],pads=[0,0,1,1]"),
                    {{1, 3, 90, 120}}),
              ElementsAre(all));
  EXPECT_THAT(Check(InvertedBlock("float[1,3,61,70]", 35, 2, "pads=[2,0,0,1]"), {{1, 3, 61, 70}}),
              ElementsAre(all));
}

TEST_F(MergedProducts, WindowsThatOverlapMoreReadTheirImageFromMemory) {
  EXPECT_THAT(Check(InvertedBlock("float[1,3,59,67]", 37, 3, "pads=[1,1,1,1]"), {{1, 3, 59, 67}}),
              ElementsAre("contract", "contract contract"));
}

TEST_F(MergedProducts, OpenOrSmallImagesAreNotCutIntoBands) {
  for (const char* input : {"float[1,3,H,W]", "float[1,3,30,30]"}) {
    EXPECT_THAT(Check(InvertedBlock(input, 20, 3, "strides=[2,2]"), {{1, 3, 30, 30}}),
                ElementsAre("contract", "contract", "contract"));
  }
}

TEST_F(MergedProducts, ANormAndAnActivationRunInsideTheProductsThatReadThem) {
  const std::string text = Cat(
      "g (float[N,3500,38] x) => (float[?,?,?] y) <", Weight(kFloat32, {38}, "scale"), ",",
      Weight(kFloat32, {38, 41}, "a"), ",", Weight(kFloat32, {41, 10}, "b"),
      "> { n = LayerNormalization(x, scale)  h = MatMul(n, a)  r = Relu(h)  y = MatMul(r, b) }");
  EXPECT_THAT(Check(text, {{1, 3500, 38}}, 1e-5), ElementsAre("reduce reduce contract contract"));
}

TEST_F(MergedProducts, ALongChainOfSmallLayersIsCutIntoKernelsOfBoundedSize) {
  std::string body;
  for (int layer = 0; layer < 9; ++layer)
    body += Cat(" p", layer, " = MatMul(v", layer, ", w)  v", layer + 1, " = Sign(p", layer, ")");
  const Compiled model(Cat("g (float[9000,16] v0) => (float[?,?] v9) <",
                           Weight(kFloat32, {16, 16}, "w"), "> {", body, " }"));
  EXPECT_EQ(model.groups(), 3);
}

TEST_F(MergedProducts, AnyProducerIsMergedOrLeftAlone) {
  const std::string start =
      Cat("g (float[61,60,36] x) => (float[?,?,?] y) <", Weight(kFloat32, {36, 8}, "w"), ",",
          Weight(kFloat32, {36, 36}, "v"),
          ", int64[1] one = {1}, int64[1] two = {2}, int64[1] end = {60}, int64[6] pads = "
          "{0,1,0,0,2,0}> { ");
  std::vector<std::string> groups;
  for (const char* body : {
           "r = Abs(x)  y = MatMul(r, w)",
           "r = MatMul(x, v)  y = MatMul(r, w)",
           "r = Abs(x)  p = MatMul(r, v)  y = Add(p, r)",
           "t = Transpose<perm=[1,0,2]>(x)  r = Neg(t)  y = MatMul(r, w)",
           "m = ReduceMax(x, one)  r = Sub(x, m)  y = MatMul(r, w)",
           "m = ReduceMax(x, two)  r = Sub(x, m)  y = MatMul(r, w)",
           "r = Pad(x, pads)  y = MatMul(r, w)",
           "a = Abs(x)  r = Slice(a, one, end, one)  y = MatMul(r, w)",
           "a = Abs(x)  r = Concat<axis=1>(a, x)  y = MatMul(r, w)",
           "i = Cast<to=7>(x)  r = GatherElements<axis=2>(x, i)  y = MatMul(r, w)",
       }) {
    std::ranges::move(Check(Cat(start, body, " }"), {{61, 60, 36}}), std::back_inserter(groups));
  }
  EXPECT_THAT(groups, testing::IsSupersetOf({"contract contract", "reduce contract"}));
}

}  // namespace
}  // namespace kiln::tests
