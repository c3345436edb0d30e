#pragma once

// Extracts from a kernel the facts that decide how its contraction is tiled on a CPU.

#include <optional>
#include <string>

#include "compiler/schedule/contraction.h"
#include "compiler/schedule/tile_plan.h"

namespace kiln::compiler {

// The role that each operand and each loop of the output stage plays in a tile. tile_plan.h
// explains the terms.
struct TileAxes {
  Operand panel;
  Operand broadcast;   // The other operand. A pooling has only one, which is then both.
  bool has_own_panel;  // Whether the two operands are different buffers.
  Names batch;
  Names rows;
  std::string columns;
  Names panel_batch;  // The loops of `batch` on which the panel's address depends.
  // The loops of `batch` that are inside all the rows in the result, such as a convolution's
  // groups.
  Names among_columns;
};

// These require IsTileable to hold, and leave the kernel unchanged. ChooseTileAxes returns nothing
// if it is better to vectorise the sum than any axis of the result.
std::optional<TileAxes> ChooseTileAxes(const Planner& p, const std::string& anchor,
                                       const std::string& out);
// Returns the panel of each of `anchors`, or nothing if they cannot all have the axes of the first.
std::optional<Names> PanelsOfSiblings(const Planner& p, const Names& anchors,
                                      const std::string& out, const TileAxes& axes);
ContractionShape ShapeOfContraction(const Planner& p, const Names& anchors, const std::string& out,
                                    const TileAxes& axes);

}  // namespace kiln::compiler
