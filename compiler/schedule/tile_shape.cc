#include "compiler/schedule/tile_shape.h"

#include <algorithm>
#include <limits>

#include "compiler/loop/dot_product.h"

namespace kiln {
namespace {

// Each row may need a pointer in a general register, and a way of the L1 cache.
constexpr int64_t kMostRows = 8;
constexpr int64_t kLeastPartOfTile = 4;
constexpr int64_t kLeastBlockedRun = 16;
constexpr int64_t kLeastBlockedSteps = 128;
constexpr int64_t kMostBlockedSteps = 768;

// Where the target has no dot instruction, each word is taken apart into two registers.
int64_t RegistersFor(const Target& target, Tile tile, int64_t dot_width) {
  const bool unpacks =
      (dot_width == 2 && !target.has_bfloat16_dot) || (dot_width == 4 && !target.has_byte_dot);
  const int64_t operands = unpacks ? 2 * tile.vectors + 4 : tile.vectors + (target.has_fma ? 1 : 2);
  return tile.rows * tile.vectors + operands;
}

}  // namespace

// The fewest cycles by a simple model: an FMA each, a little for loads, enough accumulators to hide
// latency, and the rate at which the panel streams from the cache.
Tile BestTile(const Target& target, int64_t height, int64_t width, int64_t steps, int64_t dot_width,
              int64_t given_vectors) {
  Tile best{1, std::max<int64_t>(given_vectors, 1)};
  const int64_t most_vectors = given_vectors > 0 ? given_vectors : kMostTileVectors;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t vectors = best.vectors; vectors <= most_vectors; ++vectors) {
    for (int64_t rows = 1; rows <= kMostRows; ++rows) {
      if (RegistersFor(target, {rows, vectors}, dot_width) > target.vector_registers) continue;
      const bool fits = steps * vectors * target.vector_bytes <= target.l2_bytes / 2;
      const double lines = static_cast<double>(vectors * target.vector_bytes) / 64;
      double step = std::max({static_cast<double>(rows * vectors), 8.0, lines * (fits ? 5 : 8)});
      step += 0.25 * static_cast<double>(rows + vectors) + 0.5;
      const double cycles =
          step * static_cast<double>(DivideUp(height, rows) * DivideUp(width, vectors));
      if (cycles < least) {
        least = cycles;
        best = {rows, vectors};
      }
    }
  }
  return best;
}

int64_t WordsInTile(const Target& target, int64_t height, int64_t width, int64_t run) {
  if (!target.has_tiles || height < kLeastPartOfTile || width < 2) return 0;
  for (int64_t words = kTileSide; words >= kLeastPartOfTile; --words) {
    if (run % words == 0) return words;
  }
  return 0;
}

Tile SlidingTile(int64_t height) {
  Tile best;
  const auto loads = [&](int64_t rows) { return DivideUp(height, rows) * (rows + 2); };
  for (int64_t rows = 2; rows <= kMostRows; ++rows) {
    if (loads(rows) <= loads(best.rows)) best.rows = rows;
  }
  return best;
}

int64_t DepthBlock(const Target& target, int64_t steps, int64_t run) {
  if (steps * kMostTileVectors * target.vector_bytes <= target.l2_bytes / 4) return run;
  const int64_t taps = steps / run;
  for (int64_t block = kMostBlockedSteps / taps;
       block >= kLeastBlockedRun && block * taps >= kLeastBlockedSteps; --block) {
    if (run % block == 0) return block;
  }
  return run;
}

}  // namespace kiln
