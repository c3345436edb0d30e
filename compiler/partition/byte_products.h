#pragma once

#include <vector>

#include "compiler/partition/indexed_model.h"

namespace kiln::compiler {

// Returns the convolutions and matrix products of quantised activations with int8 weights, together
// with all the nodes that lead to one of them.
std::vector<int> NodesUpToByteProducts(const IndexedModel& model);

}  // namespace kiln::compiler
