#pragma once

#include "compiler/ir/graph.h"

namespace kiln {

// How an operation's result elements depend on its operands' elements.
enum class PatternKind : uint8_t {
  kElementwise,  // On those at the same index.
  kBroadcast,    // On one, which serves many.
  kInjective,    // On one, somewhere else.
  kReduction,    // On all along some axes.
  kContraction,  // On many, each of which serves many: worth keeping in memory, never recomputing.
  kOpaque,       // Does not fuse.
};

PatternKind KindOf(const Node& node);

}  // namespace kiln
