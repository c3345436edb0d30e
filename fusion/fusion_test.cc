#include <gmock/gmock.h>

#include "compiler/ir/graph_text.h"
#include "fusion/form_groups.h"

namespace kiln::fusion {
namespace {

using compiler::Graph;
using compiler::Op;
using testing::ElementsAre;
using testing::HasSubstr;

Graph Fused(const std::string& body, bool fuse = true) {
  Graph graph = compiler::ParseGraph(
      "graph { %x = input() : float32[4, 4]  %y = input() : float32[4, 4] " + body + "}");
  compiler::PassManager(compiler::kHighestLevel).Run(FusionPasses(fuse), graph);
  return graph;
}

// Fuses `body`, and returns the names of the operations in each group.
std::vector<std::string> Groups(const std::string& body, bool fuse = true) {
  const Graph graph = Fused(body, fuse);
  std::vector<std::string> groups;
  for (const compiler::Node* group : compiler::NodesOf(graph, Op::kGroup)) {
    std::vector<Op> ops;
    for (const auto& node : group->regions[0].nodes) {
      if (!node->operands.empty()) ops.push_back(node->op);
    }
    groups.push_back(Join(ops, " "));
  }
  return groups;
}

// Returns the text of a node that computes a 4x4 matrix, with its own name as its origin.
std::string Line(const std::string& name, const std::string& call) {
  const std::string attributes =
      call.starts_with("contract") ? " {extents=[4], left=[i0, r0], right=[r0, i1]}" : "";
  return Cat(" %", name, " = ", call, attributes, " : float32[4, 4] from \"", name, "\" ");
}

TEST(Fusion, AContractionTakesItsEpilogueButNotItsProducer) {
  const std::string body = Line("a", "exp(%x)") + Line("b", "contract(%a, %y)") +
                           Line("c", "add(%b, %y)") + Line("d", "tanh(%c)") + "return(%d)";
  EXPECT_THAT(Groups(body), ElementsAre("exp", "contract add tanh"));
  EXPECT_THAT(Groups(body, false), ElementsAre("exp", "contract", "add", "tanh"));
  EXPECT_THAT(compiler::PrintGraph(Fused(body)),
              HasSubstr("boundary=\"its user reads it from memory\""));
}

TEST(Fusion, NeverMakesACycle) {
  EXPECT_THAT(Groups(Line("a", "exp(%x)") + Line("b", "contract(%a, %y)") +
                     Line("c", "add(%a, %b)") + "return(%c)"),
              ElementsAre("exp", "contract add"));
  EXPECT_THAT(Groups(Line("a", "exp(%x)") + Line("b", "contract(%a, %y)") +
                     Line("c", "add(%a, %b)") + "return(%b, %c)"),
              ElementsAre("exp", "contract", "add"));
}

TEST(Fusion, MergesVerticallyWithoutLosingAnOutput) {
  EXPECT_THAT(Groups(Line("a", "exp(%x)") + Line("b", "tanh(%a)") + "return(%a, %b)"),
              ElementsAre("exp tanh"));
}

TEST(Fusion, DoesNotMergeWithAReaderOfOtherElements) {
  EXPECT_THAT(Groups(Line("a", "exp(%x)") + Line("t", "transpose(%a) {permutation=[1, 0]}") +
                     Line("b", "tanh(%t)") + "return(%a, %b)"),
              ElementsAre("exp", "transpose tanh"));
}

TEST(Fusion, MergesSiblings) {
  EXPECT_THAT(Groups(Line("a", "exp(%x)") + Line("b", "tanh(%x)") + "return(%a, %b)"),
              ElementsAre("exp tanh"));
  const auto reduction = [](const char* name, const char* combiner) {
    return Cat(" %", name, " = reduce(%x) {axes=[1], combiner=\"", combiner,
               "\"} : float32[4, 1] ");
  };
  EXPECT_THAT(Groups(reduction("a", "add") + reduction("b", "max") + "return(%a, %b)"),
              ElementsAre("reduce reduce"));
}

TEST(Fusion, AReductionTakesItsProducersAndBroadcastConsumers) {
  EXPECT_THAT(Groups(Line("a", "exp(%x)") +
                     R"(%s = reduce(%a) {axes=[1], combiner="add"} : float32[4, 1])" +
                     Line("w", "broadcast(%s)") + Line("b", "div(%a, %w)") + "return(%b)"),
              ElementsAre("exp reduce broadcast div"));
}

TEST(Fusion, RecomputesOnlyCheapProducers) {
  const std::string readers = Line("p", "contract(%y, %y)") + Line("b", "add(%p, %a)") +
                              Line("q", "contract(%b, %y)") + Line("c", "add(%q, %a)") +
                              "return(%c)";
  EXPECT_THAT(Groups(Line("a", "neg(%x)") + readers),
              ElementsAre("contract neg add", "contract neg add"));
  EXPECT_THAT(Groups(Line("a", "erf(%x)") + readers),
              ElementsAre("erf", "contract add", "contract add"));
}

TEST(CanonicalForm, HoldsTheWiringButNotTheOrderOrNames) {
  const auto text = [](const std::string& body) {
    return compiler::PrintGraph(compiler::NodesOf(Fused(body), Op::kGroup).at(0)->regions[0]);
  };
  const std::string last = Line("c", "sub(%a, %b)") + "return(%c)";
  EXPECT_EQ(text(Line("a", "exp(%x)") + Line("b", "abs(%y)") + last),
            text(Line("b", "abs(%x)") + Line("a", "exp(%y)") + last));
  EXPECT_NE(text(Line("a", "sub(%x, %y)") + Line("c", "mul(%a, %x)") + "return(%c)"),
            text(Line("a", "sub(%x, %y)") + Line("c", "mul(%a, %y)") + "return(%c)"));
}

}  // namespace

}  // namespace kiln::fusion
