// A product or a window whose rows are computed in the same kernel takes them a band at a time, so
// that they never leave the cache. A band is one row of an image, or a few dozen rows of a matrix.
#pragma once

#include <optional>
#include <string>

#include "compiler/schedule/tile_axes.h"

namespace kiln::compiler {

// Does nothing unless `anchors` read a local stage, or `out` is itself computed in bands. Otherwise
// it leaves `axes.rows` with the rows of one band, and adds the other loops over rows to
// `axes.batch`. It declines if the local stage cannot be computed band by band.
std::optional<Declined> DivideIntoBands(Planner& p, const Names& anchors, const std::string& out,
                                        TileAxes& axes);

}  // namespace kiln::compiler
