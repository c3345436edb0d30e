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
  // Applies OfSource until the tensor is not a view.
  Access OfStorage(const Ranges& ranges) const {
    Access source = *this;
    while (IsView(source.value.op())) source = source.OfSource(ranges);
    return source;
  }
  // Like OfSource, for a reader that takes strides at run time. A remap that `stretches` an open
  // dimension, which is either 1 or whole, then has a stride of 0 or 1 in place of a minimum.
  Access OfSourceByStrides(const Ranges& ranges) const {
    if (!value.node->attributes.contains("stretches")) return OfSource(ranges);
    Access source{value.operand(0), index};
    for (size_t d = 0; d < index.size(); ++d) {
      if (value.node->exprs("index")[d].variable() == nullptr)
        source.index[d] = index[d] * Min(source.value.shape()[d] - 1, 1);
    }
    return source;
  }
  Access BehindViews(const Ranges& ranges) const {
    Access source = *this;
    while (IsView(source.value.op())) source = source.OfSourceByStrides(ranges);
    return source;
  }
  bool IsWithin(const Ranges& ranges) const {
    for (int d = 0; d < value.rank(); ++d) {
      if (!ranges.ProveWithin(index[d], value.shape()[d])) return false;
    }
    return true;
  }
  bool Uses(const std::string& variable) const {
    return std::ranges::any_of(index, [&](const Expr& each) { return each.Uses(variable); });
  }

  Value value;
  Exprs index;
};

}  // namespace kiln::compiler
