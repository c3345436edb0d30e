#include <gmock/gmock.h>

#include <functional>
#include <sstream>

#include "compiler/ir/graph_text.h"
#include "compiler/passes/assign_layouts.h"
#include "compiler/passes/broadcasts.h"
#include "compiler/passes/decompose.h"
#include "compiler/passes/fold_constants.h"
#include "compiler/passes/instruments.h"
#include "compiler/passes/merge_common.h"
#include "compiler/passes/pipeline.h"
#include "compiler/passes/rewrite.h"

namespace kiln::compiler {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

std::string After(const std::function<bool(Graph&, PassListener&)>& pass, const std::string& body) {
  Graph graph = ParseGraph("graph {" + body + "}");
  PassManager(kHighestLevel)
      .Run({{"under test", 0, pass}, {"remove-dead-code", 0, RemoveDeadCode}}, graph);
  return PrintGraph(graph);
}

constexpr const char* kTwoNegations =
    "%x = input() : float32[2]  %a = neg(%x) : float32[2]  %b = neg(%x) : float32[2]  %c = add(%a, "
    "%b) : float32[2]  return(%c)";

TEST(Decompose, MatMulBecomesAContraction) {
  EXPECT_THAT(After(Decompose,
                    "%a = input() : float32[2, 3]  %b = input() : float32[3, 5]  %c = matmul(%a, "
                    "%b) : float32[2, 5]  return(%c)"),
              HasSubstr("contract(%0, %1) {extents=[3], left=[i0, r0], right=[r0, i1]}"));
}

TEST(FoldConstants, KeepsWithinItsBudget) {
  const std::string body =
      "%i = iota() {value=i0} : int64[3]  %s = mul(%i, %i) : int64[3]  return(%s)";
  const auto with = [](int64_t budget) {
    return [budget](Graph& graph, PassListener& listener) {
      return FoldConstants(graph, listener, budget);
    };
  };
  EXPECT_THAT(After(with(100), body),
              AllOf(HasSubstr("<int64[3] 0, 1, 4>"), Not(HasSubstr("mul"))));
  EXPECT_THAT(After(with(5), body), HasSubstr("mul"));
}

TEST(MergeCommon, MergesEqualNodesOnly) {
  EXPECT_THAT(After(MergeCommon, kTwoNegations), HasSubstr("add(%1, %1)"));
  EXPECT_THAT(After(MergeCommon,
                    "%a = constant() {value=<float32[] 0>} : float32[]  %b = constant() "
                    "{value=<float32[] -0>} : float32[]  return(%a, %b)"),
              HasSubstr("return(%0, %1)"));
}

TEST(Broadcasts, BecomeExplicitAndMoveAfterMaps) {
  EXPECT_THAT(After(MakeBroadcastsExplicit,
                    "%a = input() : float32[4, 3]  %b = input() : float32[3]  %c = add(%a, %b) : "
                    "float32[4, 3]  return(%c)"),
              HasSubstr("%2 = broadcast(%1) : float32[4, 3]"));
  EXPECT_THAT(After(RemoveNeedlessBroadcasts,
                    "%a = input() : float32[3]  %b = broadcast(%a) : float32[4, 3]  %c = exp(%b) : "
                    "float32[4, 3]  return(%c)"),
              HasSubstr("%1 = exp(%0) : float32[3]"));
}

bool AssignCpuLayouts(Graph& graph, PassListener& listener) {
  return AssignLayouts(graph, listener, true);
}

TEST(AssignLayouts, AReshapeLeavesChannelsLastWhereItCan) {
  const auto reshaped = [](const std::string& shape) {
    return After(AssignCpuLayouts,
                 Cat("%x = input() : float32[2, 8, 3, 5]{0, 2, 3, 1}  %r = reshape(%x) : float32",
                     shape, " return(%r)"));
  };
  EXPECT_THAT(reshaped("[2, 8, 15]"), HasSubstr("float32[2, 8, 15]{0, 2, 1}"));
  EXPECT_THAT(reshaped("[2, 24, 5]"), HasSubstr("float32[2, 24, 5]\n"));
}

TEST(AssignLayouts, AResidualSumReadsTheCopyThatItsConvolutionDoes) {
  EXPECT_THAT(After(AssignCpuLayouts, R"(
    %x = input() : float32[1, 16, 5, 5]
    %w = input() : float32[16, 16, 1, 1]
    %c = contract(%x, %w) {extents=[1, 1, 16], left=[i0, r2, i2, i3], right=[i1, r2, r0, r1]}
       : float32[1, 16, 5, 5]{0, 2, 3, 1}
    %s = add(%c, %x) : float32[1, 16, 5, 5]
    return(%s))"),
              testing::ContainsRegex("%2 = copy\\(%0\\).*add\\(%3, %2\\)"));
}

TEST(AssignLayouts, ASumKeepsTheLayoutOfTheProductThatItEnds) {
  const std::string after = After(AssignCpuLayouts, R"(
    %x = input() : float32[2, 8, 5]
    %w = input() : float32[8, 8]
    %t = transpose(%x) {permutation=[0, 2, 1]} : float32[2, 5, 8]
    %n = exp(%t) : float32[2, 5, 8]
    %p = contract(%n, %w) {extents=[8], left=[i0, i1, r0], right=[r0, i2]} : float32[2, 5, 8]
    %r = tanh(%p) : float32[2, 5, 8]
    %s = add(%n, %r) : float32[2, 5, 8]
    return(%s))");
  EXPECT_THAT(after, HasSubstr("exp(%2) : float32[2, 5, 8]{0, 2, 1}\n"));
  EXPECT_THAT(after, HasSubstr("add(%3, %5) : float32[2, 5, 8]\n"));
}

TEST(RewriteGreedily, StopsAtItsIterationLimit) {
  int rewrites = 0;
  const Pattern forever{"again", [&](Node& node, Builder& b) {
                          if (node.op != Op::kAdd) return Value();
                          ++rewrites;
                          return b.Add(node.operands[1], node.operands[0]);
                        }};
  After([&](Graph& graph,
            PassListener& listener) { return RewriteGreedily(graph, listener, {forever}, 5); },
        kTwoNegations);
  EXPECT_EQ(rewrites, 5);
}

TEST(PassManager, BlamesThePassThatBreaksTheGraph) {
  const auto breaks = [](Graph& graph, PassListener&) {
    graph.nodes.back()->types[0].shape = {9};
    return true;
  };
  EXPECT_THAT([&] { After(breaks, kTwoNegations); },
              ThrowsMessage<Error>(HasSubstr("the pass under test broke the graph")));
}

TEST(PassManager, HonoursLevelsAndReportsToInstruments) {
  const auto log_at = [](int level) {
    std::ostringstream log;
    IrPrinter printer({.changed = true, .passes = {"merge-common", "decompose"}}, log);
    PassStatistics statistics;
    PassTimer timer;
    PassManager manager(level);
    for (Instrumentation* watcher : std::vector<Instrumentation*>{&printer, &statistics, &timer})
      manager.Watch(*watcher);
    Graph graph = ParseGraph(Cat("graph {", kTwoNegations, "}"));
    manager.Run(GraphPasses(), graph);
    statistics.Report(log);
    timer.Report(log);
    return log.str();
  };
  EXPECT_THAT(log_at(1),
              AllOf(HasSubstr("// after merge-common"), Not(HasSubstr("// after decompose")),
                    HasSubstr("1  merge-common: values replaced"), HasSubstr("ms  decompose")));
  EXPECT_THAT(log_at(0), Not(HasSubstr("merge-common")));
}

}  // namespace

}  // namespace kiln::compiler
