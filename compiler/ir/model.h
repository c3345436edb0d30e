#pragma once

#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

// A graph, with the names by which callers know its inputs, outputs and open dimensions.
struct Model {
  Graph graph;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::vector<std::string> symbol_names;  // The names of the dimension symbols $0, $1 and so on.
};

}  // namespace kiln::compiler
