#pragma once

#include <vector>

#include "compiler/partition/indexed_model.h"

namespace kiln::compiler {

// Returns the convolutions of statically quantised activations with int8 weights, together with all
// the nodes that lead to one of them.
std::vector<int> NodesUpToByteConvolutions(const IndexedModel& model);

}  // namespace kiln::compiler
