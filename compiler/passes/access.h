#pragma once

#include <algorithm>
#include <string>

#include "compiler/ir/graph.h"
#include "compiler/ir/ranges.h"

namespace kiln::compiler {

// A tensor, and the index at which something reads it.
struct Access {
  // Returns the access that an elementwise operation makes of one of its operands.
  Access OfOperand(int position) const {
    const Value operand = value.operand(position);
    return {operand, BroadcastIndex(operand.shape(), index)};
  }
  // Returns the access that a view makes of its source. The index must be within the view.
  Access OfSource(const Ranges& ranges) const {
    return {value.operand(0), ranges.Simplify(SourceIndex(*value.node, index))};
  }
  Access BehindViews(const Ranges& ranges) const {
    Access source = *this;
    while (IsView(source.value.op())) source = source.OfSource(ranges);
    return source;
  }
  bool Uses(const std::string& variable) const {
    return std::ranges::any_of(index, [&](const Expr& each) { return each.Uses(variable); });
  }

  Value value;
  Exprs index;
};

}  // namespace kiln::compiler
