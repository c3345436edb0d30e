// Describes a contraction or a window, the `anchor`, in terms of the loops of the output stage
// `out` that reads it.
#pragma once

#include <string>
#include <vector>

#include "compiler/schedule/planner.h"

namespace kiln::compiler {

// A buffer that the anchor loads from, and the offset of that load in elements.
struct Operand {
  std::string buffer;
  Expr offset;
  bool is_weight = false;

  bool DependsOn(const std::string& loop) const { return offset.Uses(loop); }
};

// Returns whether `anchor` is a contraction or a window that `out` reads element by element: always
// at the same index, which depends on every loop of `out` that does not reduce.
bool IsTileable(const Planner& p, const std::string& anchor, const std::string& out);

// These return the anchor's operands, or just their offsets, and require IsTileable to hold. The
// offsets are expressions over the loops of `out` and the reducing loops of `anchor`.
std::vector<Operand> OperandsOf(const Planner& p, const std::string& anchor,
                                const std::string& out);
Exprs OffsetsOf(const Planner& p, const std::string& anchor, const std::string& out);

}  // namespace kiln::compiler
