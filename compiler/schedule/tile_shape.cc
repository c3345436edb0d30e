#include "compiler/schedule/tile_shape.h"

#include <algorithm>
#include <limits>

#include "compiler/loop/dot_product.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kGuessedExtent = 128;
// Each row may need a pointer in a general register, and a way of the L1 cache.
constexpr int64_t kMaxRows = 8;
constexpr int64_t kMinPartOfTile = 4;
constexpr int64_t kMinBlockedRun = 16;
constexpr int64_t kMinBlockedSteps = 128;
constexpr int64_t kMaxBlockedSteps = 768;

// Where the target has no dot instruction, each word is taken apart into two registers. Where it
// cannot multiply and add at once, the product needs a register.
int64_t RegistersFor(const Target& target, Tile tile, Multiplication kind) {
  using enum Multiplication;
  const bool unpacks = (kind == kBFloat16Dot && !target.has_bfloat16_dot) ||
                       (kind == kByteDot && !target.has_byte_dot);
  const bool fuses = kind == kShortDot ? target.has_byte_dot : target.has_fma;
  const int64_t operands = unpacks ? 2 * tile.vectors + 4 : tile.vectors + (fuses ? 1 : 2);
  return tile.rows * tile.vectors + operands;
}

}  // namespace

int64_t EstimateOf(const Expr& extent) {
  return extent.is_constant() ? extent.value() : kGuessedExtent;
}

int64_t EstimateOf(std::span<const Expr> extents) {
  int64_t product = 1;
  for (const Expr& extent : extents) product *= EstimateOf(extent);
  return product;
}

// Minimises cycles by a simple model: one FMA for each accumulator, a small cost for loads, a
// minimum that stands for latency, and the rate at which the panel streams from the cache.
Tile BestTile(const Target& target, int64_t height, int64_t width, int64_t steps,
              Multiplication kind, int64_t given_vectors) {
  Tile best{1, std::max<int64_t>(given_vectors, 1)};
  const int64_t most_vectors = given_vectors > 0 ? given_vectors : kMaxTileVectors;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t vectors = best.vectors; vectors <= most_vectors; ++vectors) {
    for (int64_t rows = 1; rows <= kMaxRows; ++rows) {
      if (RegistersFor(target, {rows, vectors}, kind) > target.vector_registers) continue;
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
  if (!target.has_tiles || height < kMinPartOfTile || width < 2) return 0;
  for (int64_t words = kTileSide; words >= kMinPartOfTile; --words) {
    if (run % words == 0) return words;
  }
  return 0;
}

Tile SlidingTile(int64_t height, int64_t width) {
  Tile best;
  if (height == 1) {
    best.vectors = std::min(width, kMaxRows);
    while (width % best.vectors > 0 && width < kMaxRows * best.vectors) --best.vectors;
  }
  const auto loads = [&](int64_t rows) { return DivideUp(height, rows) * (rows + 2); };
  for (int64_t rows = 2; rows <= kMaxRows; ++rows) {
    if (loads(rows) <= loads(best.rows)) best.rows = rows;
  }
  return best;
}

int64_t DepthBlock(const Target& target, int64_t steps, int64_t run, int64_t width) {
  const int64_t vectors = std::min(width, kMaxTileVectors);
  if (steps * vectors * target.vector_bytes <= target.l2_bytes / 4) return run;
  const int64_t taps = steps / run;
  for (int64_t block = kMaxBlockedSteps / taps;
       block >= kMinBlockedRun && block * taps >= kMinBlockedSteps; --block) {
    if (run % block == 0) return block;
  }
  return run;
}

}  // namespace kiln::compiler
