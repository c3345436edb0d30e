// Decides which nodes share a kernel.
//
// A group has one root, and a node joins only when all its users are in that group. So nothing but
// the root is needed outside, which rules out cycles and lost outputs. Views, scalars and iotas
// belong to no group: each group that reads one gets its own copy. So do a few groups that
// read a cheap function of an argument.
#pragma once

#include <string_view>
#include <unordered_map>

#include "compiler/ir/graph.h"

namespace kiln {

// Every node whose result is written to memory by a kernel, with the reason why.
using Roots = std::unordered_map<const Node*, std::string_view>;

// Needs explicit broadcasts and no composite operations. Without `fuse`, only nodes of the same
// origin share a group.
Roots Partition(const Graph& graph, bool fuse);

// Whether the value is in memory without any kernel of this graph having put it there.
inline bool IsArgument(Value value) {
  return value.op() == Op::kInput || IsWeight(value) || IsControl(value.op());
}

}  // namespace kiln
