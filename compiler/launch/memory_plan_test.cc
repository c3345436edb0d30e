#include "compiler/launch/memory_plan.h"

#include <gmock/gmock.h>

#include <random>

#include "base/text.h"
#include "compiler/ir/graph_text.h"

namespace kiln::compiler {
namespace {

using testing::ElementsAre;

// Returns the slot of each value in a chain of groups, whose results have the given lengths. Each
// group reads the one before it, and the last is the output.
std::vector<uint32_t> SlotsOfChain(const std::vector<std::string>& lengths) {
  std::string text = "graph { %0 = input() : int64[1]";
  std::string operand = "int64[1]";
  for (size_t i = 0; i < lengths.size(); ++i) {
    const std::string result = Cat("int64[", lengths[i], "]");
    text += Cat("%", i + 1, " = group(%", i, ") : ", result, " graph { %0 = input() : ", operand,
                "%1 = iota() {value=0} : ", result, " return(%1) }");
    operand = result;
  }
  const Graph graph = ParseGraph(Cat(text, "return(%", lengths.size(), ") }"));
  const MemoryPlan plan = PlanMemory(graph);
  std::vector<uint32_t> slots;
  for (Node* group : NodesOf(graph, Op::kGroup)) slots.push_back(plan.slot_of.at(group->result()));
  return slots;
}

TEST(MemoryPlan, AChainAlternatesBetweenTwoSlotsAndItsOutputHasItsOwn) {
  EXPECT_THAT(SlotsOfChain({"4", "4", "4", "4", "4"}), ElementsAre(0, 1, 0, 1, 2));
}

TEST(MemoryPlan, GrowsAFreeSlotForALargerOrOpenSize) {
  EXPECT_THAT(SlotsOfChain({"4", "4", "1000", "$0", "1"}), ElementsAre(0, 1, 0, 1, 2));
}

// The memory plan looks only at operands, sizes and regions, so the groups below are empty.
Value Add(Graph& graph, Op op, const Values& operands, int64_t length) {
  return graph.Add({.op = op, .operands = operands, .types = {{ElementType::kUint8, {length}}}})
      ->result();
}

TEST(MemoryPlan, TakesTheSmallestFreeSlotThatFitsOrElseTheLargest) {
  const auto slot_for = [](int64_t length) {
    Graph graph;
    Values freed;
    for (const int64_t size : {100, 1000, 10}) freed.push_back(Add(graph, Op::kGroup, {}, size));
    const Value next = Add(graph, Op::kGroup, {Add(graph, Op::kGroup, freed, 1)}, length);
    return PlanMemory(graph).slot_of.at(next);
  };
  EXPECT_EQ(slot_for(10), 2);
  EXPECT_EQ(slot_for(11), 0);
  EXPECT_EQ(slot_for(5000), 1);
}

Graph RandomGraph(std::mt19937& random, int depth) {
  Graph graph;
  graph.inputs = {Add(graph, Op::kInput, {}, 1)};
  Values values = graph.inputs;
  for (size_t count = 2 + random() % 10; count > 0; --count) {
    Node node{.op = Op::kGroup};
    for (size_t i = 1 + random() % 3; i > 0; --i)
      node.operands.push_back(values[random() % values.size()]);
    for (size_t i = 1 + random() % 2; i > 0; --i)
      node.types.push_back({ElementType::kUint8, {int64_t{1} << (random() % 4)}});
    if (depth > 0 && random() % 5 == 0) {
      node.op = random() % 2 == 0 ? Op::kIf : Op::kLoop;
      for (int i = node.op == Op::kIf ? 2 : 1; i > 0; --i)
        node.regions.push_back(RandomGraph(random, depth - 1));
    }
    Node* added = graph.Add(std::move(node));
    for (int i = 0; i < added->types.size(); ++i) values.push_back(added->result(i));
  }
  graph.outputs = {values[1 + random() % (values.size() - 2)], values.back()};
  return graph;
}

// Follows the graph while tracking which value each slot holds, and counts the values that have
// been overwritten when they are needed. A node needs its operands and results until it ends.
int CountOverwritten(const Graph& graph, const MemoryPlan& plan, Values& held) {
  int count = 0;
  const auto need = [&](const Values& values) {
    for (const Value value : values) {
      if (value.op() != Op::kInput && held.at(plan.slot_of.at(value)) != value) ++count;
    }
  };
  for (const auto& node : graph.nodes) {
    if (node->op == Op::kInput) continue;
    Values results;
    for (int i = 0; i < node->types.size(); ++i) results.push_back(node->result(i));
    for (const Value result : results) held.at(plan.slot_of.at(result)) = result;
    for (const Graph& region : node->regions) count += CountOverwritten(region, plan, held);
    need(node->operands);
    need(results);
  }
  need(graph.outputs);
  return count;
}

TEST(MemoryPlan, NeverOverwritesALiveValue) {
  std::mt19937 random(1);
  size_t values = 0;
  size_t slots = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const Graph graph = RandomGraph(random, 2);
    const MemoryPlan plan = PlanMemory(graph);
    Values held(plan.slots);
    ASSERT_EQ(CountOverwritten(graph, plan, held), 0) << PrintGraph(graph);
    values += plan.slot_of.size();
    slots += plan.slots;
  }
  // A plan that never shared a slot would pass the check above.
  EXPECT_LT(slots, values);
}

}  // namespace
}  // namespace kiln::compiler
