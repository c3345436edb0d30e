#include "compiler/launch/launch_plan.h"

#include <gmock/gmock.h>

#include "base/message.h"
#include "compiler/ir/graph_text.h"
#include "protocol/bundle/describe.h"

namespace kiln::compiler {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

// Plans a graph with one output. Its inputs are named x0, x1 and so on.
Parsed<schema::Plan> Planned(const std::string& body,
                             const std::vector<std::string>& symbols = {}) {
  Model model{ParseGraph("graph {" + body + "}"), {}, {"y"}, symbols};
  for (size_t i = 0; i < model.graph.inputs.size(); ++i) model.input_names.push_back(Cat("x", i));
  Draft<schema::KernelOptions> options;
  options->setTarget("x86-64-v3");
  Draft<schema::Plan> plan;
  WritePlan(model, *options, *plan);
  return Parsed<schema::Plan>(plan.Bytes());
}

// Returns the launch plan's text, in which the kernels are named k0, k1 and so on.
std::string TextOf(const Parsed<schema::Plan>& plan) {
  Draft<schema::Bundle> bundle;
  bundle->setProgram(plan->getProgram());
  auto kernels = bundle->initKernels(plan->getKernels().size());
  for (uint32_t i = 0; i < kernels.size(); ++i) kernels[i].setName(Cat("k", i));
  return protocol::DescribeLaunchPlan(*bundle);
}

TEST(LaunchPlan, LaunchesEachGroupAndCompilesEqualGroupsOnce) {
  const std::string body = R"(
    %x = input() : float32[$0]
    %a = group(%x) {dimensions=[$0]} : float32[$0] from "neg"
      graph { %0 = input() : float32[$0]  %1 = neg(%0) : float32[$0]  return(%1) }
    %b = group(%a) {dimensions=[$0]} : float32[$0] from "exp"
      graph { %0 = input() : float32[$0]  %1 = exp(%0) : float32[$0]  return(%1) }
    %c = group(%b) {dimensions=[$0]} : float32[$0] from "neg"
      graph { %0 = input() : float32[$0]  %1 = neg(%0) : float32[$0]  return(%1) }
    return(%c))";
  const auto plan = Planned(body, {"n"});
  EXPECT_EQ(TextOf(plan), R"(input0 = 'x0' (float32[n])
slot0 (n * 4 bytes) = k0(input0, n)  // neg
slot1 (n * 4 bytes) = k1(slot0, n)  // exp
slot2 (n * 4 bytes) = k0(slot1, n)  // neg
output 'y' (float32[n]) = slot2
)");
  ASSERT_EQ(plan->getKernels().size(), 2);
  const Parsed<schema::CompileJob> job(AsView(plan->getKernels()[1]));
  EXPECT_THAT(AsString(job->getGroup()), HasSubstr("%1 = exp(%0) : float32[$0]"));
  EXPECT_EQ(AsString(job->getOptions().getTarget()), "x86-64-v3");
}

TEST(LaunchPlan, SaysWhereEachWeightComesFrom) {
  const auto plan = Planned(R"(
    %w = weight() {index=7} : float32[3]
    %p = precompute() : float32[3] graph {
      %0 = weight() {index=2} : float32[3]
      %1 = sqrt(%0) : float32[3]
      return(%1)
    }
    %y = group(%w, %p) {dimensions=[]} : float32[3] graph {
      %0 = input() {weight=1} : float32[3]
      %1 = input() {weight=1} : float32[3]
      %2 = add(%0, %1) : float32[3]
      return(%2)
    }
    return(%y))");
  EXPECT_THAT(TextOf(plan), HasSubstr("slot0 (12 bytes) = k0(weight0, weight1)"));
  ASSERT_EQ(plan->getWeights().size(), 2);
  const auto stored = plan->getWeights()[0].getSource();
  ASSERT_TRUE(stored.isModel());
  EXPECT_EQ(stored.getModel(), 7);
  EXPECT_EQ(stored.getElements(), 3);
  EXPECT_EQ(stored.getElementBytes(), 4);
  const auto derived = plan->getWeights()[1];
  ASSERT_TRUE(derived.getSource().isPrecomputed());
  EXPECT_EQ(derived.getSource().getPrecomputed(), 0);
  EXPECT_EQ(derived.getArgument(), 1);
  EXPECT_THAT(AsString(plan->getPrecomputation()),
              AllOf(HasSubstr("weight() {index=2}"), HasSubstr("sqrt(%0)")));
}

TEST(LaunchPlan, ReadsChecksAndDefinesSizesInOrder) {
  EXPECT_THAT(TextOf(Planned(R"(
    %sizes = input() : int64[2]
    read(%sizes) {position=1, sign=-1, symbol=$0}
    require() {message="too short", value=$0 - 2}
    define() {symbol=$1, value=min($0 / 2, 9)}
    %y = group() {dimensions=[$1]} : int64[$1] graph {
      %0 = iota() {value=i0} : int64[$0]
      return(%0)
    }
    return(%y))",
                             {"n", "half"})),
              HasSubstr("n = max(-input0[1], 0)\n"
                        "require n + -2 >= 0  // too short\n"
                        "half = min(9, (n / 2)); \n"
                        "slot0 (half * 8 bytes) = k0(half)"));
}

TEST(LaunchPlan, EachSideOfABranchMovesItsResultIntoPlaceAndGivesItsSize) {
  const std::string body = R"(
    %a = input() : float32[$0]
    %b = input() : float32[3]
    %y = if(%a, %b) {condition=$0, defines=[$1]} : float32[$1] graph {
      %x = input() : float32[$0]
      %r = group(%x) {dimensions=[$0]} : float32[$0] from "neg"
        graph { %0 = input() : float32[$0]  %1 = neg(%0) : float32[$0]  return(%1) }
      return(%r)
    } graph {
      %x = input() : float32[3]
      %r = group(%x) {dimensions=[3]} : float32[3] from "exp"
        graph { %0 = input() : float32[$0]  %1 = exp(%0) : float32[$0]  return(%1) }
      return(%r)
    }
    return(%y))";
  EXPECT_THAT(TextOf(Planned(body, {"n", "size"})),
              HasSubstr("if n > 0 {\n"
                        "  slot1 (n * 4 bytes) = k0(input0, n)  // neg\n"
                        "  move slot1 to slot0\n"
                        "  size = n; \n"
                        "} else {\n"
                        "  slot1 (12 bytes) = k1(input1, 3)  // exp\n"
                        "  move slot1 to slot0\n"
                        "  size = 3; \n"
                        "}\n"
                        "output 'y' (float32[size]) = slot0\n"));
}

TEST(LaunchPlan, ALoopMovesWhatItCarriesAndAppendsWhatItStacks) {
  const std::string body = R"(
    %x = input() : float32[2]
    %first = group(%x) {dimensions=[2]} : float32[2] from "copy"
      graph { %0 = input() : float32[$0]  %1 = copy(%0) : float32[$0]  return(%1) }
    %last, %all = loop(%first)
        {again=1, carried=1, counter=$0, defines=[], limit=5, running=$1, start=1}
        : float32[2], float32[$0, 2] graph {
      %v = input() : float32[2]
      %next = group(%v) {dimensions=[2]} : float32[2] from "neg"
        graph { %0 = input() : float32[$0]  %1 = neg(%0) : float32[$0]  return(%1) }
      %row = group(%v) {dimensions=[2]} : float32[2] from "exp"
        graph { %0 = input() : float32[$0]  %1 = exp(%0) : float32[$0]  return(%1) }
      return(%next, %row)
    }
    return(%all))";
  const auto plan = Planned(body, {"i", "running"});
  EXPECT_THAT(TextOf(plan), HasSubstr("move slot0 to slot1\n"
                                      "i = 0; running = 1; \n"
                                      "while min(((i * -1) + 5), running) > 0 {\n"
                                      "  slot3 (8 bytes) = k1(slot1, 2)  // neg\n"
                                      "  slot4 (8 bytes) = k2(slot1, 2)  // exp\n"
                                      "  move slot3 to slot1\n"
                                      "  append slot4 to slot2\n"
                                      "  i = i + 1; running = 1; \n"
                                      "}\n"
                                      "output 'y' (float32[i, 2]) = slot2\n"));
  const auto program = plan->getProgram();
  const auto append = program.getSteps()[3].getRepeat().getBody()[3].getAppend();
  EXPECT_EQ(protocol::DescribeExpression(program, append.getOffset()), "i * 8");
}

TEST(LaunchPlan, ASymbolThatTheModelLacksIsAnInternalError) {
  const std::string body = R"(
    %x = input() : float32[$0]
    %y = group(%x) {dimensions=[$0]} : float32[$0] from "neg"
      graph { %0 = input() : float32[$0]  %1 = neg(%0) : float32[$0]  return(%1) }
    return(%y))";
  EXPECT_THAT([&] { Planned(body); },
              ThrowsMessage<Error>(HasSubstr("internal error: nothing gives the dimension $0")));
}

TEST(LaunchPlan, RequiresTheFeaturesOfEarlierTargetsOfItsArchitectureOnly) {
  const auto features_of = [](const std::string& name) {
    Draft<schema::Target> target;
    WriteTarget(TargetNamed(name), *target);
    std::vector<std::string> features;
    for (const auto feature : target->asReader().getFeatures())
      features.push_back(AsString(feature));
    return features;
  };
  EXPECT_THAT(Join(features_of("x86-64-v3")),
              AllOf(HasSubstr("sse4.2"), HasSubstr("avx2"), Not(HasSubstr("avx512"))));
  EXPECT_THAT(features_of("aarch64"), ElementsAre("asimd"));
}

}  // namespace
}  // namespace kiln::compiler
