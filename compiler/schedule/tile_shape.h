// The sizes of a contraction's tiles, from the target's registers and caches.
#pragma once

#include <cstdint>

#include "compiler/loop/target.h"

namespace kiln {

inline constexpr int64_t kMostTileVectors = 4;

inline int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The accumulators of a register tile.
struct Tile {
  int64_t rows = 1;
  int64_t vectors = 1;
};

// For a product of `height` rows and `width` vectors. `dot_width` is that of DotWidthOf, and
// `steps` is how many vectors of the panel one column of a tile reads. The tile has
// `given_vectors`, unless that is 0.
Tile BestTile(const Target& target, int64_t height, int64_t width, int64_t steps, int64_t dot_width,
              int64_t given_vectors = 0);

// How many of a run of words the instruction "tiles" should take at a time, or 0 if it does not
// pay.
int64_t WordsInTile(const Target& target, int64_t height, int64_t width, int64_t run);

// For a window that slides along the rows.
Tile SlidingTile(int64_t height);

// How many of the innermost `run` of the panel's `steps` to sum at a time, so that the part of the
// panel in use and the next one both stay in the cache. That is all of them if the panel is small,
// or if no block divides the run.
int64_t DepthBlock(const Target& target, int64_t steps, int64_t run);

}  // namespace kiln
