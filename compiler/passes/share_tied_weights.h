#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Stores a weight once where it is both a table of embeddings and a matrix of a product. The
// product becomes a packed one if it is not already, and the rows are gathered from the packed
// weight. It must run before composites are decomposed, and only for a CPU.
//
// Unless `packs_floats`, it leaves the products of floats as they are.
bool ShareTiedWeights(Graph& graph, PassListener& listener, bool packs_floats);

}  // namespace kiln::compiler
