#pragma once

#include <map>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

// An assignment of values to slots, which are the buffers that the runtime allocates.
struct MemoryPlan {
  std::map<Value, uint32_t> slot_of;  // For each result of a group, a branch or a loop.
  uint32_t slots = 0;
};

// Assigns slots to the values of `graph`. Two values may share a slot if the last reader of one
// runs before the writer of the other. Each output of the graph gets a slot of its own.
MemoryPlan PlanMemory(const Graph& graph);

}  // namespace kiln::compiler
