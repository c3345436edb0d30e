#pragma once

#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln::fusion {

// Returns a `group` node that computes `roots`, for the caller to add to a graph. Its region holds
// a copy of every node that the roots need, back to the values that are in memory. The inputs and
// nodes are in the order of a depth-first walk from the roots, so the group does not depend on the
// model's names or its order of nodes.
compiler::Node BuildGroup(const compiler::Values& roots, const std::string& boundary);

// Returns a `group` node that does the work of all of `groups`, of which each may read the earlier
// ones. It computes `results`, which are some of theirs, and has the last one's boundary.
compiler::Node JoinGroups(const std::vector<compiler::Node*>& groups,
                          const compiler::Values& results);

}  // namespace kiln::fusion
