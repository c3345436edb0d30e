#include "compiler/launch/memory_plan.h"

#include <ranges>
#include <set>

#include "compiler/ir/ranges.h"
#include "protocol/bundle/bundle_header.h"

namespace kiln::compiler {
namespace {

// Allocates slots. A slot holds one value at a time, and is as large as the largest of its values.
// Unlike packing values at offsets in an arena, this works just as well when sizes are known only
// at run time.
class Slots {
 public:
  size_t Take(const Expr& bytes) {
    const int64_t wanted = Typical(bytes);
    // Take the smallest free slot that is large enough, or else grow the largest free one.
    auto best = free_.lower_bound(wanted);
    if (best == free_.end() && !free_.empty()) --best;
    if (best == free_.end()) return Add(bytes);
    const size_t slot = best->second;
    free_.erase(best);
    sizes_[slot] = std::max(sizes_[slot], wanted);
    return slot;
  }

  size_t Add(const Expr& bytes) {
    sizes_.push_back(Typical(bytes));
    return sizes_.size() - 1;
  }

  // Among free slots of equal size, the last one released is reused first, because it may still be
  // in the cache.
  void Release(size_t slot) {
    const int64_t size = sizes_[slot];
    free_.emplace_hint(free_.lower_bound(size), size, slot);
  }

  size_t count() const { return sizes_.size(); }

 private:
  static int64_t Typical(const Expr& bytes) {
    constexpr int64_t kTypicalDimension = 16;
    std::set<std::string> symbols;
    bytes.CollectVariables(symbols);
    Substitution values;
    for (const std::string& symbol : symbols) values[symbol] = kTypicalDimension;
    return Substitute(bytes, values).value();
  }

  std::vector<int64_t> sizes_;
  std::multimap<int64_t, size_t> free_;
};

// Assigns slots within one graph or region. The slots of its outputs are not released. Values in
// `apart` get new slots and do not reuse free ones.
void PlanGraph(const Graph& graph, std::set<Value> apart, Slots& slots, MemoryPlan& plan) {
  std::map<Value, int> readers;
  for (const auto& node : graph.nodes) {
    for (const Value operand : node->operands) ++readers[operand];
  }
  for (const Value output : graph.outputs) ++readers[output];
  for (const auto& node : graph.nodes | std::views::reverse) {
    const Value updated = UpdatedOperand(*node);
    if (!updated) continue;
    ++readers[updated];  // Its slot passes to the result, and is released with that.
    if (apart.contains(node->result())) apart.insert(updated);
  }
  for (const auto& node : graph.nodes) {
    if (node->op != Op::kGroup && !IsControl(node->op)) continue;
    for (int i = 0; node->op != Op::kExtend && i < node->types.size(); ++i) {
      if (const Value updated = UpdatedOperand(*node)) {
        plan.slot_of[node->result(i)] = plan.slot_of.at(updated);
        continue;
      }
      const Expr bytes = node->types[i].bytes();
      plan.slot_of[node->result(i)] =
          apart.contains(node->result(i)) ? slots.Add(bytes) : slots.Take(bytes);
    }
    for (size_t r = 0; IsControl(node->op) && r < node->regions.size(); ++r) {
      PlanGraph(node->regions[r], {}, slots, plan);
      for (const Value output : node->regions[r].outputs) slots.Release(plan.slot_of.at(output));
    }
    for (const Value operand : node->operands) {
      if (--readers[operand] == 0 && plan.slot_of.contains(operand))
        slots.Release(plan.slot_of[operand]);
    }
  }
}

}  // namespace

MemoryPlan PlanMemory(const Graph& graph) {
  Slots slots;
  MemoryPlan plan;
  // A caller may keep an output's memory, so it should be no larger than the output.
  PlanGraph(graph, {graph.outputs.begin(), graph.outputs.end()}, slots, plan);
  plan.slots = slots.count();
  return plan;
}

}  // namespace kiln::compiler
