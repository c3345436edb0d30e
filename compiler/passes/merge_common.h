#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln {

// Common subexpressions: makes the users of a node read an earlier one that computes the same.
bool MergeCommon(Graph& graph, PassListener& listener);

}  // namespace kiln
