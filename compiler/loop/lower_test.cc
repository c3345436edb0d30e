#include "compiler/loop/lower.h"

#include <gmock/gmock.h>

#include <array>
#include <numeric>
#include <random>
#include <sstream>

#include "compiler/ir/graph_text.h"
#include "compiler/loop/kernel_text.h"

namespace kiln::compiler {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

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

// Returns the text of the lowered group, and checks that it verifies and parses back.
std::string Lowered(const std::string& body) {
  std::string text = PrintKernel(Lower(ParseGraph("graph {" + body + "}")));
  EXPECT_EQ(PrintKernel(ParseKernel(text)), text);
  return text;
}

TEST(Lower, GivesANodeAStageAndCopiesTheResultOut) {
  EXPECT_EQ(Lowered(R"(%x = input() : float32[$0, 4]
                       %w = input() {weight=1} : float32[4]
                       %s = add(%x, %w) : float32[$0, 4]
                       return(%s))"),
            R"(kernel($0) {
  input in0 : float32[$0, 4]
  weight in1 : float32[4]
  output out0 : float32[$0, 4]
  local t2 : float32[$0, 4]
  stage {
    for i0 < $0
    for i1 < 4
    %0 = load in0[i0, i1]
    %1 = load in1[i1]
    %2 = add(%0, %1)
    store t2[i0, i1] copy %2
  }
  stage {
    for i2 < $0
    for i3 < 4
    %0 = load t2[i2, i3]
    store out0[i2, i3] copy %0
  }
}
)");
}

TEST(Lower, OrdersSymbolsByNumberAndKeepsTheLayoutsOfArgumentsOnly) {
  EXPECT_THAT(Lowered(R"(%x = input() : float32[$10, $2]{1, 0}
                         %n = neg(%x) : float32[$10, $2]{1, 0}
                         return(%n))"),
              Has(R"(kernel($2, $10) {
                       input in0 : float32[$10, $2]{1, 0}
                       output out0 : float32[$10, $2]{1, 0}
                       local t1 : float32[$10, $2])"));
}

TEST(Lower, ViewsLiteralsAndIotasNeedNoBuffer) {
  EXPECT_THAT(Lowered(R"(%x = input() : int64[8]
                         %r = remap(%x) {index=[i0*2 + 1]} : int64[4]
                         %c = constant() {value=<int64[] 5>} : int64[]
                         %b = broadcast(%c) : int64[4]
                         %i = iota() {value=i0*3} : int64[4]
                         return(%r, %b, %i))"),
              AllOf(Not(Has("local")), Has(R"(for i0 < 4
                                              %0 = load in0[i0*2 + 1]
                                              %1 = constant int64 5
                                              %2 = index [i0*3]
                                              store out0[i0] copy %0
                                              store out1[i0] copy %1
                                              store out2[i0] copy %2)")));
}

// Each trial reshapes and transposes a matrix a few times, and moves a list of offsets likewise.
TEST(Lower, AChainOfViewsReadsTheRightElements) {
  constexpr int64_t kElements = 24;
  constexpr std::array<int64_t, 6> kHeights = {2, 3, 4, 6, 8, 12};
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<int64_t> offsets(kElements);
    std::iota(offsets.begin(), offsets.end(), 0);
    std::string text = "graph { %t0 = input() : float32[4, 6]\n";
    for (int step = 1; step <= 3; ++step) {
      const int64_t height = kHeights[random() % kHeights.size()];
      const int64_t width = kElements / height;
      text += Cat("%r", step, " = reshape(%t", step - 1, ") : float32", Exprs{height, width}, "\n");
      text += Cat("%t", step, " = transpose(%r", step, ") {permutation=[1, 0]} : float32",
                  Exprs{width, height}, "\n");
      const std::vector<int64_t> before = offsets;
      for (int64_t i = 0; i < kElements; ++i) offsets[i % width * height + i / width] = before[i];
    }
    const Kernel kernel = Lower(ParseGraph(text + "%y = reshape(%t3) : float32[24] return(%y) }"));
    const Stage& copy = kernel.stage("out0");
    const Expr offset = kernel.OffsetOf(copy, *copy.Loads().at(0));
    for (int64_t i = 0; i < kElements; ++i)
      ASSERT_EQ(Substitute(offset, Bind("i", {i})).value(), offsets[i]) << text;
  }
}

TEST(Lower, AReductionStartsFromItsIdentityAndAnAxisOfOneHasNoLoop) {
  EXPECT_THAT(Lowered(R"(%x = input() : float32[3, 5]
                         %m = reduce(%x) {axes=[1], combiner="min"} : float32[3, 1]
                         return(%m))"),
              Has(R"(stage {
                       for i0 < 3
                       reduce k1 < 5
                       %0 = constant float32 inf
                       %1 = load in0[i0, k1]
                       store t1[i0, 0] min %1 from %0
                     })"));
}

TEST(Lower, AnArgReduceKeepsThePlaceAndTheBestValue) {
  const auto arg_max = [](int last) {
    return Lowered(Cat("%x = input() : float32[5]  %p = arg_reduce(%x) {axes=[0], last=", last,
                       ", combiner=\"max\"} : int64[1]  return(%p)"));
  };
  EXPECT_THAT(arg_max(0), AllOf(Has("local t1 : int64[1]  local t1.best : float32[1]"),
                                Has("store t1[0] copy"), Has("store t1.best[0] copy")));
  // On a tie the first place stays unless the last is wanted, so the comparison turns round.
  EXPECT_THAT(arg_max(0), Has("%1 = load in0[k0]  %2 = load t1.best[0]  %3 = less_equal(%1, %2)"));
  EXPECT_THAT(arg_max(1), Has("%1 = load t1.best[0]  %2 = load in0[k0]  %3 = less_equal(%1, %2)"));
}

TEST(Lower, AWindowReadsTheIdentityOnlyWhereItMayLeaveItsOperand) {
  const auto pool = [](const std::string& index, int outputs) {
    return Lowered(Cat("%x = input() : float32[8]  %p = window(%x) {combiner=\"max\", extents=[3],",
                       " index=[", index, "]} : float32[", outputs, "]  return(%p)"));
  };
  EXPECT_THAT(pool("i0 + r0 - 1", 8), Has(R"(%1 = load in0[i0 + k1 - 1]
                                             %2 = constant float32 -inf
                                             %3 = guard (i0 + k1 - 1 < 8) (%1, %2)
                                             store t1[i0] max %3 from %0)"));
  EXPECT_THAT(pool("i0 + r0", 6), Has("%1 = load in0[i0 + k1]  store t1[i0] max %1 from %0"));
}

TEST(Lower, AContractionWidensNarrowOperandsBeforeItMultiplies) {
  EXPECT_THAT(Lowered(R"(%a = input() : uint8[2, 3]
                         %b = input() : int8[3, 5]
                         %c = contract(%a, %b) {extents=[3], left=[i0, r0], right=[r0, i1]}
                             : int32[2, 5]
                         return(%c))"),
              Has(R"(for i0 < 2
                     for i1 < 5
                     reduce k2 < 3
                     %0 = constant int32 0
                     %1 = load in0[i0, k2]
                     %2 = cast int32(%1)
                     %3 = load in1[k2, i1]
                     %4 = cast int32(%3)
                     %5 = mul(%2, %4)
                     store t2[i0, i1] add %5 from %0)"));
}

TEST(Lower, ConcatAndPadGuardOnlyTheAxesThatGrow) {
  EXPECT_THAT(Lowered(R"(%a = input() : float32[4, 2]
                         %b = input() : float32[4, 3]
                         %c = concat(%a, %b) {axis=1} : float32[4, 5]
                         return(%c))"),
              Has(R"(%0 = load in1[i0, i1 - 2]
                     %1 = load in0[i0, i1]
                     %2 = guard (i1 - 2 < 3) (%0, %1))"));
  EXPECT_THAT(Lowered(R"(%x = input() : float32[4, 3]
                         %f = constant() {value=<float32[] 7>} : float32[]
                         %p = pad(%x, %f) {before=[0, 1]} : float32[4, 6]
                         return(%p))"),
              Has(R"(%0 = load in0[i0, i1 - 1]
                     %1 = constant float32 7
                     %2 = guard (i1 - 1 < 3) (%0, %1))"));
}

TEST(Lower, AGatherReportsBadIndicesAndCountsNegativeOnesFromTheEnd) {
  const std::string gather = Lowered(R"(%x = input() : float32[9]
                                        %i = input() : int64[5]
                                        %g = gather(%x, %i) {index=[g0], limits=[9]} : float32[5]
                                        return(%g))");
  EXPECT_THAT(gather, AllOf(Has("status check3 : int32[]"), Has("store check3[] max")));
  EXPECT_THAT(gather, Has(R"(reduce k0 < 5
                             %0 = load in1[k0]
                             %1 = index [-9]
                             %2 = less(%0, %1)
                             %3 = index [9]
                             %4 = less_equal(%3, %0)
                             %5 = or(%2, %4))"));
  EXPECT_THAT(gather, Has(R"(%0 = load in1[i1]
                             %1 = index [0]
                             %2 = less(%0, %1)
                             %3 = index [9]
                             %4 = add(%0, %3)
                             %5 = select(%2, %4, %0)
                             %6 = load in0[g2]
                             %7 = let g2 < 9 (%5, %6))"));
}

TEST(Lower, AScatterCopiesItsDataAndThenUpdatesItInOrder) {
  EXPECT_THAT(Lowered(R"(%x = input() : float32[9]
                         %u = input() : float32[5]
                         %i = input() : int64[5]
                         %s = scatter(%x, %u, %i) {combiner="add", index=[g0], limits=[9]}
                             : float32[9]
                         return(%s))"),
              AllOf(Has("status check4 : int32[]"),
                    Has("%0 = load in0[i1]  store t3[i1] copy %0 }  stage ordered t3.update {"),
                    Has("%6 = load in1[i2]  pick g3 < 9 (%5)  store t3[g3] add %6")));
}

TEST(Lower, AScanReadsItsOwnPreviousElement) {
  EXPECT_THAT(Lowered(R"(%x = input() : float32[4]
                         %s = scan(%x) {axis=0, combiner="mul"} : float32[4]
                         return(%s))"),
              Has(R"(stage ordered t1 {
                       for i0 < 4
                       %0 = load t1[i0 - 1]
                       %1 = constant float32 1
                       %2 = guard (i0 - 1 < 4) (%0, %1)
                       %3 = load in0[i0]
                       %4 = mul(%2, %3)
                       store t1[i0] copy %4)"));
}

// Five elements need the network for eight, which has three phases of one to three steps.
TEST(Lower, ASortIsABitonicNetworkOverTwoCopiesOfThePlaces) {
  EXPECT_THAT(
      Lowered(R"(%x = input() : float32[5]
                         %s = sort(%x) {axis=0, descending=0} : int64[5]
                         return(%s))"),
      AllOf(Has("local t1.places : int64[2, 5]"),
            Has("%0 = index [i1]  store t1.places[0, i1] copy %0"), Has(R"(stage ordered t1.sort {
                             for i2 < 3  for i3 < 3  for i4 < 2  for i5 < 5
                             where (i2 - i3 < 3))"),
            Has("load t1.places[i4, i5]"), Has("store t1.places[-i4 + 1, i5]")));
}

TEST(Lower, RefusesWhatAGroupCannotHold) {
  const auto lowering = [](const std::string& rest) {
    return [rest] { Lowered("%x = input() : float32[2]  " + rest); };
  };
  EXPECT_THAT(lowering("%s = softmax(%x) {axes=[0]} : float32[2]  return(%s)"),
              ThrowsMessage<Error>(HasSubstr("softmax is not a primitive")));
  EXPECT_THAT(lowering("%c = constant() {value=<float32[2] 1, 2>} : float32[2]  return(%c)"),
              ThrowsMessage<Error>(HasSubstr("only scalar literals")));
  EXPECT_THAT(lowering("%r = reshape(%x) : float32[1, 2]  return(%x, %r)"),
              ThrowsMessage<Error>(HasSubstr("must have one shape")));
  EXPECT_THAT(lowering("return()"), ThrowsMessage<Error>(HasSubstr("needs a result")));
}

}  // namespace
}  // namespace kiln::compiler
