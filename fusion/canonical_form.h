#pragma once

// The passes that put groups into canonical form, so that a group's text can serve as a cache key.

#include "compiler/passes/pass_manager.h"

namespace kiln::fusion {

// Renames the symbols in each group to $0, $1 and so on, and lists what they stand for in the
// group's `dimensions` attribute. A compound size such as `(height + 1) / 2` becomes one symbol, so
// that no rule sees a division in it, and layers that differ only in such sizes share a kernel.
bool NumberDimensions(compiler::Graph& graph, compiler::PassListener& listener);

// Runs on the region of one group, and drops what does not affect its code: the nodes' origins, and
// the layouts of values that are never in memory.
bool CanonicalizeGroup(compiler::Graph& group, compiler::PassListener& listener);

}  // namespace kiln::fusion
