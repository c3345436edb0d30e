#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"
#include "compiler/passes/pass_manager.h"

namespace kiln {

// Returns a value to use instead of the node's only result, or an empty one to leave it. It must
// add no node in the second case. What the builder makes goes before the node and has its origin.
using Rewriter = std::function<Value(Node&, Builder&)>;

// Offers each node that has one result, control flow aside, to `rewriter`, in order, with its
// operands already replaced. Replaced nodes stay in the graph, unused. Returns whether any was
// replaced.
bool RewriteOnce(Graph& graph, PassListener& listener, const Rewriter& rewriter);

struct Pattern {
  std::string name;
  Rewriter rewriter;
};

inline constexpr int kDefaultIterationLimit = 16;

// Sweeps the graph, applying the first pattern that matches each node and removing dead code,
// until a sweep changes nothing or the limit is reached. The graph is valid either way.
bool RewriteGreedily(Graph& graph, PassListener& listener, const std::vector<Pattern>& patterns,
                     int iteration_limit = kDefaultIterationLimit);

// Removes the nodes, other than inputs and control flow, that no output needs.
bool RemoveDeadCode(Graph& graph, PassListener& listener);

}  // namespace kiln
