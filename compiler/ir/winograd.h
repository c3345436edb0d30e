#pragma once

// Winograd's minimal filtering, which computes a 3x3 convolution with fewer products.
//
// The result is cut into square tiles of 2 or 4 pixels a side, and each tile reads a patch of the
// image that is two pixels wider. Patches and filters are transformed into as many planes as a
// patch has pixels. Each plane is then one ordinary product over the channels.
//
// - `winograd_input` takes a channels-last image, and gives [planes, tiles, channels].
// - `winograd_filter` takes [filters, channels, 3, 3], and gives [planes, channels, filters]. It
//   runs when the bundle is assembled.
// - `winograd_output` takes the products, [planes, tiles, filters], and gives the channels-last
//   result. Its region is an epilogue, whose first input is the convolution's value. Each further
//   input is read from the matching operand, at the matching expression of `offsets`.
//
// All three have the attribute `tile`. The first and the last have `grid`, which counts the images
// and the tiles down and across each, and the first has the `pads` above and to the left.

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/tensor.h"
#include "compiler/ir/tensor_type.h"

namespace kiln::compiler {

// A transform evaluates polynomials at 0, at plus and minus each of these, and at infinity. For
// tiles of 4, these two round several times less than the textbook's 1 and 2.
inline std::vector<double> WinogradPoints(int64_t tile) {
  return tile == 2 ? std::vector{1.0} : std::vector{0.625, 1.5};
}

inline int64_t WinogradPlanes(int64_t tile) { return (tile + 2) * (tile + 2); }

// A task transforms the channels of one tile in parts of this many. The last part takes the rest
// too.
inline constexpr int64_t kWinogradPartChannels = 128;
inline int64_t WinogradParts(int64_t channels) {
  return std::max<int64_t>(channels / kWinogradPartChannels, 1);
}

// Returns the shape of a transformed filter. Throws an invalid-input error unless the filter is 3x3
// and the tile is 2 or 4.
Exprs WinogradFilterShape(const Exprs& filter, int64_t tile);

// Sets `out` to the bytes of the float32 result of `winograd_filter`, given those of its operand.
void TransformFilter(const TensorType& filter, std::string_view bytes, int64_t tile,
                     std::string& out);

}  // namespace kiln::compiler
