#pragma once

#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln {

// A graph with the names that its callers use.
struct Model {
  Graph graph;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::vector<std::string> symbol_names;  // Of $0, $1 and so on.
};

}  // namespace kiln
