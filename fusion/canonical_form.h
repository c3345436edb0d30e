#pragma once

// The passes after which a group's text can be a cache key.

#include "compiler/passes/pass_manager.h"

namespace kiln {

// Renames the symbols in each group to $0, $1 and so on, and lists what they stand for in the
// group's `dimensions` attribute.
bool NumberDimensions(Graph& graph, PassListener& listener);

// Scoped to a group: drops what does not affect its code.
bool CanonicalizeGroup(Graph& group, PassListener& listener);

}  // namespace kiln
