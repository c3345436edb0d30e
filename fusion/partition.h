// Decides which nodes share a kernel.
//
// A group has one root, and a node joins it only when all the node's users are in that group. So
// only the root is needed outside the group, which rules out cycles and lost outputs. Views,
// scalars and iotas belong to no group: each group that reads one gets its own copy. A cheap
// function of an argument is copied in the same way, if only a few groups read it.
#pragma once

#include <string_view>
#include <unordered_map>

#include "compiler/ir/graph.h"

namespace kiln::fusion {

// Maps each node whose result a kernel writes to memory to the reason why its group ends there.
using Roots = std::unordered_map<const compiler::Node*, std::string_view>;

// Returns the root of every group. The graph must have explicit broadcasts and no composite
// operations. If `fuse` is false, only nodes of the same origin share a group.
Roots Partition(const compiler::Graph& graph, bool fuse);

// Returns whether the value is in memory without a kernel of this graph having written it.
inline bool IsArgument(compiler::Value value) {
  return value.op() == compiler::Op::kInput || compiler::IsWeight(value) ||
         compiler::IsControl(value.op());
}

}  // namespace kiln::fusion
