#include "compiler/onnx/import.h"

#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "base/error.h"
#include "base/temporary_folder.h"
#include "compiler/ir/graph_text.h"
#include "compiler/ir/verify.h"
#include "compiler/onnx/model_file.h"

namespace kiln::compiler {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;
using testing::Property;
using testing::Throws;

std::string Stripped(const std::string& graph, int opset = 20) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "model.onnxtxt";
  std::ofstream(path) << R"(<ir_version: 9, opset_import: ["" : )" << opset << "]>" << graph;
  return ModelFile(path).stripped();
}

std::string Imported(const std::string& graph, const InputShapes& fixed = {}) {
  const Model model = Import(Stripped(graph), fixed);
  Verify(model.graph);
  return PrintGraph(model.graph);
}

auto Fails(ErrorKind kind, const std::string& message) {
  return Throws<Error>(
      AllOf(Property(&Error::kind, kind), Property(&Error::what, HasSubstr(message))));
}

TEST(Import, BuildsAnOperatorFromPrimitivesThatNameItsNode) {
  EXPECT_EQ(Imported(R"(
    g (float[N, 3] x) => (float y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}, float[2] b = {7, 8}> {
      [dense] y = Gemm(x, w, b)
    })"),
            R"(graph {
  %0 = input() : float32[$0, 3] from "input \"x\""
  %1 = weight() {index=0} : float32[3, 2]
  %2 = weight() {index=1} : float32[2]
  %3 = matmul(%0, %1) : float32[$0, 2] from "Gemm \"dense\""
  %4 = broadcast(%2) : float32[$0, 2] from "Gemm \"dense\""
  %5 = add(%3, %4) : float32[$0, 2] from "Gemm \"dense\""
  return(%5)
}
)");
}

TEST(Import, TurnsAttributesAndConstantsIntoShapesAndIndexMaps) {
  // Each side is (7 + 1 + 1 - 3) / 2 + 1.
  EXPECT_THAT(Imported(R"(
    g (float[1, 2, 7, 7] x, float[5, 2, 3, 3] f) => (float y) {
      y = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, f)
    })"),
              HasSubstr("conv(%0, %1) {dilations=[1, 1], groups=1, pads=[1, 1], strides=[2, 2]} : "
                        "float32[1, 5, 4, 4]"));
  EXPECT_THAT(Imported(R"(
    g (float[N, 8] x) => (float y) <int64[1] one = {1}, int64[1] end = {-1}, int64[1] step = {2}> {
      y = Slice(x, one, end, one, step)
    })"),
              HasSubstr("remap(%0) {index=[i0, i1*2 + 1]} : float32[$0, 3]"));
}

TEST(Import, ExpandsAnOperatorThatOnnxDefinesAsAFunction) {
  EXPECT_THAT(Imported("g (float[2, 3, 4, 5] x) => (float y) { y = MeanVarianceNormalization(x) }"),
              HasSubstr(R"(mean(%0) {axes=[0, 2, 3]} : float32[1, 3, 1, 1] )"
                        R"(from "MeanVarianceNormalization \"y\"")"));
}

constexpr const char* kOpenInputs =
    "g (float[batch, 3] a, float[batch, ?] b) => (float y, float z) { y = Neg(a) z = Neg(b) }";

TEST(Dimensions, OfOneNameStayApartUnlessAnOperatorJoinsThem) {
  EXPECT_THAT(Imported(kOpenInputs), AllOf(HasSubstr("%0 = input() : float32[$0, 3]"),
                                           HasSubstr("%1 = input() : float32[$1, $2]")));
  const Model model = Import(Stripped(kOpenInputs), {});
  EXPECT_THAT(model.symbol_names, ElementsAre("batch", "batch", "b[1]"));
  EXPECT_THAT(model.input_names, ElementsAre("a", "b"));
  EXPECT_THAT(model.output_names, ElementsAre("y", "z"));
}

TEST(Dimensions, AreFixedByNameOrByTheShapeOfAnyInput) {
  EXPECT_THAT(Imported(kOpenInputs, {.dimensions = {{"batch", 4}}}),
              HasSubstr("%1 = input() : float32[4, $0]"));
  EXPECT_THAT(Imported(kOpenInputs, {.shapes = {{"b", {5, 6}}}}),
              HasSubstr("%0 = input() : float32[5, 3]"));
}

TEST(Dimensions, CannotBeFixedAgainstTheModel) {
  const auto fixing = [](const InputShapes& fixed) {
    return [fixed] { Imported(kOpenInputs, fixed); };
  };
  EXPECT_THAT(fixing({.shapes = {{"a", {5, 4}}}}),
              Fails(ErrorKind::kInvalidInput, R"(input "a": dimension 1 is 3)"));
  EXPECT_THAT(fixing({.shapes = {{"c", {1}}}}),
              Fails(ErrorKind::kInvalidInput, "not an input; the inputs are a, b"));
  EXPECT_THAT(fixing({.dimensions = {{"rows", 1}}}),
              Fails(ErrorKind::kInvalidInput, "the names are batch"));
}

TEST(Dimensions, FlowThroughShapeArithmeticAtCompileTime) {
  EXPECT_THAT(Imported(R"(
    g (float[N, 4, 5] x) => (float y) <int64[1] rest = {-1}> {
      rows = Shape <end = 1> (x)
      shape = Concat <axis = 0> (rows, rest)
      y = Reshape(x, shape)
    })"),
              AllOf(HasSubstr("reshape(%0) : float32[$0, 20]"), Not(HasSubstr("read("))));
}

TEST(Dimensions, ThatDependOnDataAreReadAtRunTime) {
  // A symbol is never negative, so the positive and the negative part are read separately.
  EXPECT_THAT(Imported("g (int64[1] shape) => (float y) { y = ConstantOfShape(shape) }"),
              AllOf(HasSubstr("read(%0) {position=0, sign=1, symbol=$0}"),
                    HasSubstr("read(%0) {position=0, sign=-1, symbol=$1}"),
                    HasSubstr(R"(must not be negative", value=$0 - $1})"),
                    HasSubstr(": float32[$0 - $1]")));
}

TEST(Dimensions, ThatMustAgreeAreCheckedAtRunTimeUnlessTheyAreTheSame) {
  EXPECT_THAT(
      Imported("g (float[2, K] a, float[M, 3] b) => (float y) { y = MatMul(a, b) }"),
      AllOf(HasSubstr(R"(require() {message="node MatMul \"y\": )"), HasSubstr("[2, K] and [M, 3]"),
            HasSubstr("value=$0 - $1}"), HasSubstr("value=-$0 + $1}")));
  EXPECT_THAT(Imported("g (float[2, K] a, float[K, 3] b) => (float y) { y = MatMul(a, b) }"),
              Not(HasSubstr("require")));
}

TEST(Dimensions, BroadcastByTheRulesOfNumPy) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<int> a(1 + random() % 3);
    std::vector<int> b(1 + random() % a.size());
    for (int& size : a) size = 1 + random() % 3;
    for (int& size : b) size = 1 + random() % 3;
    std::vector<int> sum = a;
    bool compatible = true;
    for (size_t d = 0; d < b.size(); ++d) {
      int& size = sum[a.size() - b.size() + d];
      compatible &= size == b[d] || size == 1 || b[d] == 1;
      size = std::max(size, b[d]);
    }
    const std::string graph =
        Cat("g (float[", Join(a), "] a, float[", Join(b), "] b) => (float y) { y = Add(b, a) }");
    SCOPED_TRACE(graph);
    if (compatible) {
      EXPECT_THAT(Imported(graph), ContainsRegex(Cat(R"(add\(.*\) : float32\[)", Join(sum), "]")));
    } else {
      EXPECT_THAT([&] { Imported(graph); }, Fails(ErrorKind::kInvalidInput, "cannot broadcast"));
    }
  }
}

TEST(ControlFlow, ABranchIsInlinedIfItsConditionIsKnown) {
  const std::string body = R"({
    y = If(c) <then_branch = t () => (float a) { a = Neg(x) },
               else_branch = e () => (float b) { b = Abs(x) }>
  })";
  EXPECT_THAT(Imported("g (float[2] x) => (float y) <bool c = {0}>" + body),
              AllOf(HasSubstr("abs(%0)"), Not(HasSubstr("neg(")), Not(HasSubstr("if("))));
  EXPECT_THAT(Imported("g (float[2] x, bool c) => (float y)" + body),
              ContainsRegex(R"(if\(%0, %0\) \{condition=\$0.* graph .*neg.* graph .*abs)"));
}

TEST(ControlFlow, OnlyAShortLoopIsUnrolled) {
  const auto loop = [](int count) {
    return Imported(Cat("g (float[2] x) => (float y) <int64 n = {", count, R"(}> {
      y = Loop(n, , x) <body = b (int64 i, bool go, float[2] v) => (bool again, float[2] next) {
        again = Identity(go)
        next = Neg(v)
      }>
    })"));
  };
  EXPECT_THAT(loop(2), AllOf(ContainsRegex("neg.*neg"), Not(ContainsRegex("neg.*neg.*neg")),
                             Not(HasSubstr("loop("))));
  EXPECT_THAT(loop(100),
              AllOf(HasSubstr("loop(%0) {"), HasSubstr("carried=1"), HasSubstr("limit=100")));
}

auto Importing(const std::string& nodes, int opset = 20) {
  return [=] {
    Import(Stripped("g (float[2] x, float[3] z) => (float y) {" + nodes + "}", opset), {});
  };
}

TEST(ImportErrors, NameTheNodeOrElseItsOutput) {
  constexpr ErrorKind kInvalid = ErrorKind::kInvalidInput;
  EXPECT_THAT(Importing("[sum] y = Add(x, z)"),
              Fails(kInvalid, R"(node Add "sum": cannot broadcast the shapes [2] and [3])"));
  EXPECT_THAT(Importing("y = Add(x, w)"),
              Fails(kInvalid, R"(node Add "y": the value "w" is used, and nothing defines it)"));
  EXPECT_THAT(Importing("y = Neg(x) y = Abs(x)"),
              Fails(kInvalid, R"(node Abs "y": the value "y" is defined twice)"));
  EXPECT_THAT(Importing("y = Relu <alpha = 1.0> (x)"),
              Fails(kInvalid, R"(node Relu "y": Unrecognized attribute: alpha)"));
  EXPECT_THAT(Importing("y = Gelu(x)", 13),
              Fails(kInvalid, R"(node Gelu "y": opset 13 has no such operator)"));
}

TEST(ImportErrors, RefuseAnOutputOfAnotherTypeThanIsDeclared) {
  EXPECT_THAT(Importing("y = Less(x, x)"),
              Fails(ErrorKind::kInvalidInput, R"(output "y" is declared with another element)"));
}

TEST(ImportErrors, CallValidModelsThatKilnCannotHandleUnsupported) {
  constexpr ErrorKind kUnsupported = ErrorKind::kUnsupported;
  EXPECT_THAT(Importing("y = Add(x, x)", 6), Fails(kUnsupported, "convert the model to opset 7"));
  EXPECT_THAT(Importing("y = Neg(x)", 999), Fails(kUnsupported, "opset 999 is not supported"));
  EXPECT_THAT([] { Imported("g (string[2] x) => (string y) { y = Identity(x) }"); },
              Fails(kUnsupported, R"(input "x": strings are not supported)"));
}

TEST(ImportErrors, ListEveryUnsupportedOperatorAtOnce) {
  const std::string stripped = Stripped(R"(
    g (float[2] x) => (float y) {
      a = acme.Fold(x)
      b = acme.Fold(a)
      c = Neg(b)
      y = acme.Bend(c)
    })");
  EXPECT_THAT(
      [&] { Import(stripped, {}); },
      Fails(ErrorKind::kUnsupported, R"(acme.Bend (node "y"), acme.Fold (node "a" and 1 more))"));
  EXPECT_THAT(UnsupportedOperators(stripped),
              ElementsAre(Pair("acme.Bend", ElementsAre(R"("y")")),
                          Pair("acme.Fold", ElementsAre(R"("a")", R"("b")"))));
}

}  // namespace
}  // namespace kiln::compiler
