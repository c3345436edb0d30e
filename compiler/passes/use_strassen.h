#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Computes large float32 products with a matrix of the model's weights as compiler/ir/strassen.h
// describes. Weights must have been precomputed, and layouts not yet assigned.
bool UseStrassen(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
