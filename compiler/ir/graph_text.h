// The text form of the graph IR. docs/ir.md has its grammar.
#pragma once

#include <string>
#include <string_view>

#include "compiler/ir/graph.h"

namespace kiln {

// Values are numbered by position, so equal graphs print equally.
std::string PrintGraph(const Graph& graph);
std::string PrintAttributes(const Attributes& attributes);

// Parses and verifies. Throws an invalid-input error.
Graph ParseGraph(std::string_view text);

}  // namespace kiln
