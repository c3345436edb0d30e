#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Splits each long reduction or product that has too few results to share among many threads. One
// kernel computes partial results, and a second combines them. The split depends only on shapes, so
// no result depends on the number of threads. Layouts must have been assigned.
bool SplitReductions(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
