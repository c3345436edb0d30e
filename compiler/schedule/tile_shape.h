// Chooses the sizes of a contraction's tiles from the target's registers and caches.
#pragma once

#include <cstdint>
#include <span>

#include "compiler/ir/expr.h"
#include "compiler/loop/target.h"

namespace kiln::compiler {

inline constexpr int64_t kMaxTileVectors = 4;

inline int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Returns the value of a constant extent, or a guess for one that is known only at run time.
int64_t EstimateOf(const Expr& extent);
// Returns the product of the estimates of several extents.
int64_t EstimateOf(std::span<const Expr> extents);

// The shape of a register tile, which has `rows` times `vectors` accumulators.
struct Tile {
  int64_t rows = 1;
  int64_t vectors = 1;

  friend bool operator==(const Tile&, const Tile&) = default;
};

// How a tile multiplies: element by element, or with the dot instruction for a type.
enum class Multiplication : uint8_t { kPlain, kShortDot, kBFloat16Dot, kByteDot };

// Returns the fastest tile for a product of `height` rows and `width` vectors. `steps` is how many
// vectors of the panel one column of a tile reads. Unless `given_vectors` is 0, the tile is exactly
// that many vectors wide.
Tile BestTile(const Target& target, int64_t height, int64_t width, int64_t steps,
              Multiplication kind, int64_t given_vectors = 0);

// Returns how many of the `run` words in the innermost reducing loop the instruction "tiles" should
// take at a time. Returns 0 if the target lacks the instruction or the product does not suit it.
int64_t WordsInTile(const Target& target, int64_t height, int64_t width, int64_t run);

// Returns the tile that needs the fewest loads for a window that slides along `height` rows.
// A single row takes several of its `width` vectors, to hide the latency of their sums.
Tile SlidingTile(int64_t height, int64_t width);

// Returns how many iterations of the innermost reducing loop to sum at a time, so that the part of
// the panel in use and the next part both stay in the cache. That loop has `run` iterations, and
// all the reducing loops together have `steps`. The result is `width` vectors wide. Returns `run`
// if the panel is small, or if no suitable block size divides it.
int64_t DepthBlock(const Target& target, int64_t steps, int64_t run, int64_t width);

}  // namespace kiln::compiler
