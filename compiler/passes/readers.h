#pragma once

#include <unordered_map>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

// For each node, the nodes that read it, in order and once for each use. A null pointer stands for
// a use as an output of the graph.
using ReaderLists = std::unordered_map<const Node*, std::vector<const Node*>>;

inline ReaderLists ReadersIn(const Graph& graph) {
  ReaderLists readers;
  for (const auto& node : graph.nodes) {
    readers.try_emplace(node.get());
    for (const Value operand : node->operands) readers[operand.node].push_back(node.get());
  }
  for (const Value output : graph.outputs) readers[output.node].push_back(nullptr);
  return readers;
}

}  // namespace kiln::compiler
