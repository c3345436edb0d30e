#pragma once

#include "compiler/ir/graph.h"

namespace kiln::fusion {

// How an operation's result elements depend on its operands' elements.
enum class PatternKind : uint8_t {
  kElementwise,  // Each depends on the operands' elements at the same index.
  kBroadcast,    // Each is one operand element, which is repeated many times.
  kInjective,    // Each is one operand element, from another index.
  kReduction,    // Each depends on all the elements along some axes.
  // Each depends on many elements, each of which is used many times. Such operands are worth
  // keeping in memory, and are never recomputed.
  kContraction,
  kOpaque,  // The operation does not fuse.
};

PatternKind KindOf(const compiler::Node& node);

// Returns the operand of a group that its first contraction multiplies by a weight, or an empty
// value if there is none.
compiler::Value RowsOfProduct(const compiler::Node& group);

}  // namespace kiln::fusion
