// A contraction or a window, seen from the loops of the stage that reads it.
#pragma once

#include <string>
#include <vector>

#include "compiler/schedule/planner.h"

namespace kiln {

struct Operand {
  std::string buffer;
  Expr offset;
  bool is_weight = false;

  bool DependsOn(const std::string& loop) const { return offset.Uses(loop); }
};

// Whether `anchor` is a contraction or a window of which each element of `out` reads its own.
bool IsTileable(const Planner& p, const std::string& anchor, const std::string& out);

// These two need that. Offsets are over the loops of `out`, and the reducing ones of `anchor`.
std::vector<Operand> OperandsOf(const Planner& p, const std::string& anchor,
                                const std::string& out);
Exprs OffsetsOf(const Planner& p, const std::string& anchor, const std::string& out);

}  // namespace kiln
