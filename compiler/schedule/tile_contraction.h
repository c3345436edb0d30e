// The scheduling rule for contractions and windows on a CPU.
#pragma once

#include <string>

#include "compiler/schedule/planner.h"

namespace kiln::compiler {

// Schedules a matmul, a convolution or a pooling, whose only reader is the stage `out`: a tile of
// accumulators stays in registers for the whole sum, and then goes through the epilogue. There may
// be several `anchors`, if they multiply the same rows by weights of one shape.
//
// If the rows are a local stage, that stage is moved into the loop over bands (bands.h), and its
// own loops are left for another rule.
//
// If the rule declines, loops may have been split, which changes no result.
std::optional<Declined> TileContraction(Planner& p, const Names& anchors, const std::string& out);

}  // namespace kiln::compiler
