#include "compiler/partition/partition.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "base/atomic_file.h"
#include "base/temporary_folder.h"

namespace kiln::compiler {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Partition PartitionOf(const std::string& graph, const PartitionOptions& options = {}) {
  const TemporaryFolder folder;
  WriteFile(folder.path() / "model.onnxtxt",
            R"(<ir_version: 10, opset_import: ["" : 21, "my" : 1, "ai.onnx.ml" : 3]> g )" + graph);
  return PartitionModel(folder.path() / "model.onnxtxt", options);
}

// Describes each part as in "0, 1: x -> a", and each node that is left with its reason.
std::vector<std::string> Lines(const Partition& partition) {
  std::vector<std::string> lines;
  lines.reserve(partition.parts.size() + partition.left.size());
  for (const GraphPart& part : partition.parts)
    lines.push_back(Cat(Join(part.nodes), ": ", Join(part.inputs), " -> ", Join(part.outputs)));
  for (const auto& [node, left] : partition.left) {
    std::ranges::replace(lines.emplace_back(left.origin + ": " + left.reason), '"', '\'');
  }
  return lines;
}

TEST(Partition, TakesASupportedModelWholeHoweverSmall) {
  const Partition partition =
      PartitionOf("(float[N] x, float[N] z) => (float[N] y) {y = Add(z, x)}");
  EXPECT_THAT(Lines(partition), ElementsAre("0: x, z -> y"));
  EXPECT_TRUE(partition.is_whole);
}

TEST(Partition, CutsAroundANodeThatIsRefusedForItsAttributesOrUnknown) {
  for (const std::string middle : {"my.Op(a)", "Det<no_such = 1>(a)"}) {
    const Partition partition = PartitionOf(
        "(float[3,3] x) => (float[3,3] y) <float b> { a = MatMul(x, x) s = Shape(x) b = " + middle +
        " c = Mul(a, b) d = Reshape(c, s) y = MatMul(d, a) }");
    EXPECT_THAT(Lines(partition),
                ElementsAre("0: x -> a", "1, 3, 4, 5: x, a, b -> y", HasSubstr(" 'b': ")));
    EXPECT_FALSE(partition.is_whole);
  }
}

TEST(Partition, LeavesScraps) {
  EXPECT_THAT(
      Lines(PartitionOf("(float[4] x) => (float[4] y) <float[4] b> { a = Relu(x)"
                        " b = my.Op(a) c = Exp(b) d = Add(c, b) y = Sqrt(d) }")),
      ElementsAre("2, 3, 4: b -> y", "Relu 'a': its part would be too small to gain anything",
                  "Op 'b': it needs the operator Op"));
}

TEST(Partition, InfersTypesThroughTheNodesThatItLeaves) {
  EXPECT_THAT(Lines(PartitionOf("(string[N,2] x) => (float[N,N] y) { a = Cast<to = 1>(x)"
                                " t = Transpose(a) y = MatMul(a, t) }")),
              ElementsAre("1, 2: a -> y", "Cast 'a': its input 'x' has the type STRING"));
}

TEST(Partition, LeavesWhatReadsAValueOfUnknownType) {
  EXPECT_THAT(
      Lines(PartitionOf("(float[2,2] x) => (float[2,2] y) { a = my.Op(x) y = MatMul(a, x) }")),
      ElementsAre(HasSubstr("Op 'a'"), "MatMul 'y': its input 'a' has an unknown type"));
}

TEST(Partition, NoSequenceCrossesABoundary) {
  EXPECT_THAT(
      Lines(PartitionOf("(float[2,2] x) => (float[2,2] y, float[2,2] z) <int64 i = {0}> {"
                        " a = MatMul(x, x) s = SequenceConstruct(a, x) y = my.Op(s)"
                        " b = SequenceAt(s, i) z = MatMul(b, b) }")),
      ElementsAre("0: x -> a", "4: b -> z", "SequenceConstruct 's': its result 's' is not a tensor",
                  HasSubstr("Op 'y'"), "SequenceAt 'b': its input 's' is not a tensor"));
}

TEST(Partition, KeepsQuantisationWithTheNodeThatOnnxRuntimeRuns) {
  EXPECT_THAT(
      Lines(PartitionOf(
          "(uint8[2,2] x) => (uint8[2,2] y) <float s = {1}, uint8 z = {0}, float[2,2] c> {"
          " a = QLinearMatMul(x, s, z, x, s, z, s, z) b = DequantizeLinear(a, s) c = my.Op(b)"
          " d = QuantizeLinear(c, s) y = QLinearMatMul(d, s, z, x, s, z, s, z) }")),
      ElementsAre("0: x -> a", "4: x, d -> y", HasSubstr("DequantizeLinear 'b'"),
                  HasSubstr("Op 'c'"), HasSubstr("QuantizeLinear 'd'")));
}

TEST(Partition, LeavesInt8ProductsOnlyWhereItWouldWidenTheirBytes) {
  const auto graph = [](const std::string& type, const std::string& product) {
    return Cat("(uint8[1,1,1,1] x) => (float[1,1,1,1] y) <float s = {1}, uint8 z = {0}, ", type,
               "[1,1,1,1] w = {3}, ", type, " u = {0}> { ", product,
               " d = DequantizeLinear(c, s) y = MatMul(d, d) }");
  };
  for (const auto& [product, part] :
       {std::pair("a = Transpose(x) c = QLinearConv(a, s, z, w, s, u, s, z)", "2, 3: c -> y"),
        std::pair("a = Transpose(x) c = MatMulInteger(a, w)", "2, 3: c -> y"),
        std::pair("a = DequantizeLinear(x, s) v = DequantizeLinear(w, s) b = Conv(a, v) "
                  "c = QuantizeLinear(b, s)",
                  "4, 5: c -> y")}) {
    EXPECT_TRUE(PartitionOf(graph("int8", product)).is_whole);
    EXPECT_TRUE(PartitionOf(graph("uint8", product), {.widens_bytes = true}).is_whole);
    const auto lines = Lines(PartitionOf(graph("int8", product), {.widens_bytes = true}));
    EXPECT_EQ(lines.at(0), part);
    EXPECT_THAT(lines.at(1), HasSubstr("'a': without VNNI"));
  }
}

TEST(Partition, LeavesSeededDraws) {
  EXPECT_THAT(Lines(PartitionOf("(float[2,2] x) => (float[2,2] y) {"
                                " a = RandomNormalLike<seed = 1.0>(x) y = MatMul(a, x) }")),
              ElementsAre("1: x, a -> y", HasSubstr("its seed")));
}

TEST(Partition, ChecksFixedShapes) {
  const std::string graph = "(float[N,2] x, string[N] s) => (float[N,2] y) { y = Relu(x) }";
  EXPECT_EQ(PartitionOf(graph, {.shapes = {.dimensions = {{"N", 3}}}}).parts.size(), 1);
  EXPECT_THAT([&] { PartitionOf(graph, {.shapes = {.shapes = {{"x", {3, 3}}}}}); },
              testing::ThrowsMessage<Error>(HasSubstr("dimension 1 is 2")));
}

}  // namespace
}  // namespace kiln::compiler
