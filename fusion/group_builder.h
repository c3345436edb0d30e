#pragma once

#include <map>
#include <string>

#include "compiler/ir/graph.h"

namespace kiln::fusion {

// Returns a `group` node that computes `roots`, for the caller to add to a graph. Its region holds
// a copy of every node that the roots need, back to the values that are in memory. The inputs and
// nodes are in the order of a depth-first walk from the roots, so the group does not depend on the
// model's names or its order of nodes. Where the walk meets a key of `stand_ins`, it continues from
// the mapped value instead.
compiler::Node BuildGroup(const compiler::Values& roots, const std::string& boundary,
                          const std::map<compiler::Value, compiler::Value>& stand_ins = {});

}  // namespace kiln::fusion
