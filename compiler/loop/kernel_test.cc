// Which texts are kernels: the parser, the printer, and the verifier that the parser runs.

#include "compiler/loop/kernel.h"

#include <gmock/gmock.h>

#include <random>
#include <sstream>

#include "compiler/loop/kernel_text.h"

namespace kiln::compiler {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// This kernel uses every part of the grammar apart from instructions.
constexpr const char* kEverything = R"(kernel($0) threads 64 {
  input x : float16[$0, 32]{1, 0}
  input places : int64[8]
  weight w : float32[2, 16] packed i0 + i1*2
  output y : float32[$0, 8]{0, 1/4}
  status bad : int32[]
  local table : float32[8]
  local sum : float32[]
  stage {
    %0 = constant int32 0
    store bad[] max %0
  }
  stage ordered table.fill {
    for u < 8
    %0 = load places[u]
    %1 = index [u*2 - 1]
    %2 = cast float32(%1)
    pick g < 8 (%0)
    store table[g] add %2
  }
  stage in y at row {
    reduce k < 2 as unrolled pipeline 3
    reduce l < 16 as thread
    prefetch x[k*16 + 64] at k
    %0 = constant float32 -inf
    %1 = load x[row + tile*4, k*16 + l - 1]
    %2 = cast float32(%1)
    %3 = constant float32 0.1
    %4 = guard (k*16 + l - 1 < 32, row + tile*4 < $0) (%2, %3)
    %5 = load w[k, l]
    %6 = mul(%4, %5)
    store sum[] max %6 from %0
  }
  stage {
    for tile < (($0 + 3) / 4) as parallel
    for row < 4 tails [1, 2]
    for half < 2 as team
    for lane < 4 as vector
    where (row + tile*4 < $0)
    %0 = load places[half*4 + lane]
    %1 = load table[h]
    %2 = let h < 8 (%0, %1)
    %3 = load sum[]
    %4 = mul(%3, %3)
    %5 = add(%2, %4)
    store y[row + tile*4, half*4 + lane] copy %5
  }
}
)";

constexpr const char* kAccepted = "accepted";

// Returns the message of the invalid-input error that parsing throws, or kAccepted.
std::string Verdict(const std::string& text) try {
  ParseKernel(text);
  return kAccepted;
} catch (const Error& error) {
  EXPECT_EQ(error.kind(), ErrorKind::kInvalidInput) << error.what();
  return error.what();
}

std::string WithStages(const std::string& stages) {
  return Verdict("kernel($0) { input x : float32[8, 8]  output y : float32[8]  " + stages + " }");
}

// Returns the verdict on a sum of the rows of x that has these loops.
std::string WithLoops(const std::string& loops) {
  return WithStages("stage { " + loops +
                    "  %z = constant float32 0  %v = load x[i, k]  store y[i] add %v from %z }");
}

// Returns the verdict on a stage that has these lines after a loop and a load.
std::string WithBody(const std::string& lines) {
  return WithStages("stage { for i < 8  %v = load x[i, 0]  " + lines + " }");
}

TEST(KernelText, PrintsWhatItParsed) {
  EXPECT_EQ(PrintKernel(ParseKernel(kEverything)), kEverything);
}

TEST(KernelText, NumbersValuesByUseAndDropsCommentsAndDeadValues) {
  EXPECT_THAT(PrintKernel(ParseKernel(R"(kernel() { output y : int32[]  // A comment.
                                           stage { %dead = index [1]  %two = constant int32 2
                                                   %one = constant int32 1  %d = sub(%one, %two)
                                                   store y[] copy %d } })")),
              HasSubstr("  stage {\n"
                        "    %0 = constant int32 1\n"
                        "    %1 = constant int32 2\n"
                        "    %2 = sub(%0, %1)\n"
                        "    store y[] copy %2\n"));
}

TEST(KernelText, SaysWhatIsWrongAndOnWhichLine) {
  EXPECT_EQ(Verdict("kernel() {\n input x : float32[2]\n output y float32[2] }"),
            "line 3: expected ':'");
  EXPECT_THAT(Verdict("kernel() {} }"), HasSubstr("expected the end of the text"));
  EXPECT_THAT(WithBody(""), HasSubstr("a stage must store something"));
  EXPECT_THAT(WithBody("store y[i] copy %w"), HasSubstr("%w is not defined"));
  EXPECT_THAT(WithBody("%w = load z[i]"), HasSubstr("there is no buffer z"));
  EXPECT_THAT(WithBody("%w = add(%v)"), HasSubstr("expected 2 operands"));
  EXPECT_THAT(WithBody("%w = softmax(%v)"), HasSubstr("expected a scalar operation"));
  EXPECT_THAT(WithBody("%w = index [i, i]"), HasSubstr("expected one expression"));
  EXPECT_THAT(WithBody("store y[i] copy %v  store y[0] copy %v"), HasSubstr("at one index"));
}

TEST(KernelText, RefusesOperandsOfTheWrongType) {
  EXPECT_THAT(WithBody("%n = index [i]  %w = add(%v, %n)"), HasSubstr("add cannot take"));
  EXPECT_THAT(WithBody("%n = index [i]  %w = guard (i < 4) (%v, %n)"), HasSubstr("differ in type"));
  EXPECT_THAT(WithBody("%w = let g < 8 (%v, %v)"), HasSubstr("an index must be an int64"));
}

TEST(KernelText, DamagedTextIsRefusedOrParsesBack) {
  std::vector<std::string> lines;
  std::istringstream in(kEverything);
  for (std::string line; std::getline(in, line);) lines.push_back(line);
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<std::string> damaged = lines;
    const size_t target = random() % lines.size();
    const std::string& other = lines[random() % lines.size()];
    damaged[target] = trial % 2 == 0 ? other : lines[target].substr(0, random() % 30);
    const std::string text = Join(damaged, "\n");
    if (Verdict(text) != kAccepted) continue;
    ++accepted;
    const std::string printed = PrintKernel(ParseKernel(text));
    ASSERT_EQ(PrintKernel(ParseKernel(printed)), printed);
  }
  EXPECT_GT(accepted, 10);
}

TEST(Kernel, ANestedStageSeesItsHostsLoopsDownToItsOwnPlace) {
  const Kernel kernel = ParseKernel(kEverything);
  const Stage& sum = kernel.stage("sum");
  std::vector<std::string> scope;
  for (const Loop& loop : kernel.ScopeOf(sum)) scope.push_back(loop.name);
  EXPECT_THAT(scope, ElementsAre("tile", "row", "k", "l"));
  EXPECT_TRUE(kernel.IsInside(sum, "y", "tile"));
  EXPECT_FALSE(kernel.IsInside(sum, "y", "half"));
  EXPECT_FALSE(kernel.IsInside(kernel.stage("table.fill"), "y", "tile"));
  EXPECT_EQ(kernel.Tasks().ToString(), "(($0 + 3) / 4)");
}

TEST(VerifyKernel, ChecksTheDeclarations) {
  EXPECT_EQ(Verdict("kernel() threads 1024 {}"), kAccepted);
  for (const int threads : {0, 48, 2048})
    EXPECT_THAT(Verdict(Cat("kernel() threads ", threads, " {}")), HasSubstr("a power of two"));
  EXPECT_THAT(WithStages("local x : float32[]"), HasSubstr("the buffer x is declared twice"));
  EXPECT_THAT(WithStages("local t : float32[]  input z : float32[]"),
              HasSubstr("the arguments must come first"));
  const std::string stage = "stage { %v = load x[0, 0]  store y[0] copy %v }";
  EXPECT_THAT(WithStages(stage + stage), HasSubstr("two stages are named y"));
}

TEST(VerifyKernel, ChecksThatVariablesAreInScope) {
  EXPECT_EQ(WithLoops("for i < $0  reduce k < 8"), kAccepted);
  EXPECT_EQ(WithLoops("for i < 8"), "stage y: the variable k is not in scope");
  EXPECT_THAT(WithLoops("for i < $1  reduce k < 8"), HasSubstr("$1 is not in scope"));
  EXPECT_THAT(WithLoops("for i < 8  reduce k < i"), HasSubstr("i is not in scope"));
  EXPECT_THAT(WithLoops("for i < 8  reduce k < 8  where (j < 4)"), HasSubstr("j is not in scope"));
  EXPECT_THAT(WithLoops("for i < 8  reduce k < 8  prefetch x[i] at j"), HasSubstr("no loop j"));
  EXPECT_THAT(WithLoops("for i < 8  for i < 8"), HasSubstr("i is declared twice"));
  EXPECT_THAT(WithLoops("reduce i < 8  reduce k < 8"), HasSubstr("depends on the reducing loop i"));
  EXPECT_THAT(WithBody("%n = index [i]  pick g < 8 (%n)  store y[g] copy %v"),
              HasSubstr("only an ordered stage picks"));
}

TEST(VerifyKernel, ChecksThatEachLoopCanRunInItsMode) {
  EXPECT_EQ(WithLoops("for i < 8 as parallel  reduce k < 64 as vector"), kAccepted);
  for (const char* loops :
       {"for i < 8 as vector  reduce k < 8", "for i < 8  reduce k < 65 as vector",
        "for i < 8  reduce k < $0 as vector"})
    EXPECT_THAT(WithLoops(loops), HasSubstr("must be innermost, with 1 to 64 iterations")) << loops;
  for (const char* loops :
       {"reduce k < 8  for i < 8 as parallel", "reduce k < 8 as parallel  for i < 8"})
    EXPECT_THAT(WithLoops(loops), HasSubstr("must be the outermost")) << loops;

  EXPECT_EQ(WithLoops("for i < 64 as unrolled  reduce k < 64 as unrolled"), kAccepted);
  EXPECT_THAT(WithLoops("for i < 64 as unrolled  reduce k < 65 as unrolled"),
              HasSubstr("k is too long to unroll"));
  EXPECT_THAT(WithLoops("for i < $0 as unrolled  reduce k < 8"), HasSubstr("too long to unroll"));

  EXPECT_EQ(WithLoops("for i < 8 as team  reduce k < 8 as thread"), kAccepted);
  EXPECT_THAT(WithLoops("for i < 8  reduce k < 8 as team"), HasSubstr("cannot run at the same"));
}

TEST(VerifyKernel, TailsAscendAndAreShorterThanTheirLoop) {
  EXPECT_EQ(WithLoops("for i < 8 tails [1, 7]  reduce k < 8"), kAccepted);
  for (const char* loops :
       {"for i < 8 tails [8]  reduce k < 8", "for i < 8 tails [2, 1]  reduce k < 8",
        "for i < 8 tails [0]  reduce k < 8", "for i < 8  reduce k < 8 tails [1]",
        "reduce k < 8  for i < 8 as vector tails [1]"})
    EXPECT_THAT(WithLoops(loops), HasSubstr("cannot have those tails")) << loops;
}

TEST(VerifyKernel, IterationsThatDependOnOneAnotherStaySerial) {
  const auto last_of = [](const std::string& mode) {
    return WithBody("reduce k < 8 as " + mode + "  %w = load x[i, k]  store y[i] copy %w from %v");
  };
  EXPECT_EQ(last_of("unrolled"), kAccepted);
  EXPECT_THAT(last_of("vector"), HasSubstr("the lanes of k cannot be combined"));
  EXPECT_THAT(last_of("thread"), HasSubstr("the iterations of k cannot run at the same time"));
  EXPECT_THAT(
      WithStages("stage ordered y { for i < 8 as thread  %v = load y[i - 1]  store y[i] copy %v }"),
      HasSubstr("the iterations of i cannot run at the same time"));
}

TEST(VerifyKernel, ChecksLoadsAndStoresAgainstTheirBuffers) {
  EXPECT_EQ(WithBody("store y[i] copy %v"), kAccepted);
  EXPECT_THAT(WithBody("store x[i, 0] copy %v"), HasSubstr("cannot store that into x"));
  for (const char* lines :
       {"store y[i, 0] copy %v", "store y[i] sub %v", "%n = index [i]  store y[i] copy %n",
        "%n = index [i]  store y[i] add %v from %n"})
    EXPECT_THAT(WithBody(lines), HasSubstr("cannot store that into y")) << lines;
  EXPECT_THAT(WithBody("%w = load x[i]  store y[i] copy %w"), HasSubstr("a load does not fit x"));
  EXPECT_THAT(WithBody("reduce k < 8  store y[i] add %v"), HasSubstr("there is no initial value"));
}

TEST(VerifyKernel, ABufferIsReadOnlyAfterAndInsideItsStage) {
  const auto writer = [](const std::string& place) {
    return "local t : float32[]  stage " + place + " { %v = load x[0, 0]  store t[] copy %v }";
  };
  const std::string reader =
      "stage { for i < 2  for j < 4 as vector  %v = load t[]  store y[i*4 + j] copy %v }";
  const std::string outsider = "local u : float32[]  stage { %v = load t[]  store u[] copy %v }";
  EXPECT_EQ(WithStages(writer("in y at i") + reader), kAccepted);
  EXPECT_EQ(WithStages(writer("in y at i") + outsider + reader),
            "stage u: t is read where it has not been computed");
  EXPECT_THAT(WithStages("local t : float32[]" + reader), HasSubstr("has not been computed"));
  EXPECT_THAT(WithStages(writer("in y at j") + reader), HasSubstr("t cannot run at j of y"));
  EXPECT_THAT(WithStages(writer("in y at k") + reader), HasSubstr("y has no loop k"));
  EXPECT_THAT(WithStages(writer("in t at i") + reader), HasSubstr("t cannot run at i of t"));
}

TEST(VerifyKernel, TheDotInstructionTakesWholeWordsOfUnsignedAndSignedBytes) {
  const auto dot = [](const std::string& left, const std::string& index,
                      const std::string& instruction = "dot") {
    return Verdict(Cat("kernel() { input a : ", left, "[8]  weight b : int8[16, 4]",
                       "  output y : int32[16]  stage instruction \"", instruction, "\" {",
                       "  reduce k < 4 as unrolled  for j < 16 as vector  %z = constant int32 0",
                       "  %a = load a[", index, "]  %b = load b[j, k]  %c = cast int32(%a)",
                       "  %d = cast int32(%b)  %p = mul(%c, %d)  store y[j] add %p from %z } }"));
  };
  EXPECT_EQ(dot("uint8", "k + 4"), kAccepted);
  EXPECT_THAT(dot("int8", "k"), HasSubstr("there is no instruction dot that does its work"));
  EXPECT_THAT(dot("uint8", "k + 1"), HasSubstr("no instruction dot"));
  EXPECT_THAT(dot("uint8", "k*2"), HasSubstr("no instruction dot"));
  EXPECT_THAT(dot("uint8", "k", "tiles"), HasSubstr("no instruction tiles"));
  EXPECT_THAT(dot("uint8", "k", "cross"), HasSubstr("no instruction cross"));
}

}  // namespace
}  // namespace kiln::compiler
