#pragma once

#include "compiler/passes/pass_manager.h"
#include "fusion/group_limits.h"

namespace kiln::fusion {

// Merges groups whose results have one shape into groups with several results: a group with one
// that reads it element by element, and siblings that read the same value. Reductions merge when
// they run along the same axes of the same shape. On a CPU, products merge when they multiply
// the same rows by weights of one shape, and other contractions stay as they are.
//
// The earlier group moves down to the later one, and only if nothing between them reads it. So no
// cycle can form, and no search for one is needed.
bool MergeGroups(compiler::Graph& graph, compiler::PassListener& listener,
                 const GroupLimits& limits);

}  // namespace kiln::fusion
