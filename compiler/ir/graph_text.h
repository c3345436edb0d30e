// The text form of the graph IR. docs/ir.md has its grammar.
#pragma once

#include <string>
#include <string_view>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

// Returns the text of a graph. Values are numbered by position, so equal graphs have equal text.
std::string PrintGraph(const Graph& graph);
std::string PrintAttributes(const Attributes& attributes);

// Parses and verifies a graph. Throws an invalid-input error if either step fails.
Graph ParseGraph(std::string_view text);

}  // namespace kiln::compiler
