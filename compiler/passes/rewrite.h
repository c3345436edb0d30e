#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"
#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Returns a value to use instead of the node's only result, or an empty value to keep the node. In
// the second case it must not add nodes. Nodes made with the builder are inserted before the node
// and inherit its origin.
using Rewriter = std::function<Value(Node&, Builder&)>;

// Calls `rewriter` on each node that has one result and is not control flow, in order, with its
// operands already replaced. Replaced nodes stay in the graph, unused. Returns whether any node was
// replaced.
bool RewriteOnce(Graph& graph, PassListener& listener, const Rewriter& rewriter);

// A rewriter, with the name under which the pass statistics count its matches.
struct Pattern {
  std::string name;
  Rewriter rewriter;
};

inline constexpr int kDefaultIterationLimit = 16;

// Sweeps the graph, applying the first pattern that matches each node and removing dead code,
// until a sweep changes nothing or the limit is reached. The graph is valid either way.
bool RewriteGreedily(Graph& graph, PassListener& listener, const std::vector<Pattern>& patterns,
                     int iteration_limit = kDefaultIterationLimit);

// Returns `view` with the value behind its chain of views replaced by `source`, which must have
// that value's shape.
Value Rebased(Value view, Value source, Builder& b);

// Removes the nodes, other than inputs and control flow, that no output needs.
bool RemoveDeadCode(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
