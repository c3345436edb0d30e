#pragma once

#include <map>
#include <string>

#include "compiler/ir/graph.h"

namespace kiln {

// A `group` node that computes `roots`. It holds a copy of all that they need, back to the values
// that are in memory. Its inputs and nodes are in the order of a depth-first walk from the roots,
// so that neither names nor the model's order of nodes show in it. The walk takes a key of
// `stand_ins` for its value.
Node BuildGroup(const Values& roots, const std::string& boundary,
                const std::map<Value, Value>& stand_ins = {});

}  // namespace kiln
