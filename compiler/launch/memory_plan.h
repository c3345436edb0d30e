#pragma once

#include <map>

#include "compiler/ir/graph.h"

namespace kiln {

struct MemoryPlan {
  std::map<Value, uint32_t> slot_of;  // Each result of a group, a branch or a loop.
  uint32_t slots = 0;
};

// Values share memory when one's last reader runs before the other's writer.
MemoryPlan PlanMemory(const Graph& graph);

}  // namespace kiln
