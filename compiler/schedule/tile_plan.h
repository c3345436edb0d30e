#pragma once

// Decides how a contraction is tiled on a CPU. Everything here is a function of plain values, and
// tile_contraction.h applies the result to a kernel.
//
// The columns are the loop of the result that is vectorised. The panel is the operand that is read
// as vectors, and the rows are the loops along which a tile reuses what it has read of it.

#include <cstdint>
#include <vector>

#include "compiler/ir/expr.h"
#include "compiler/loop/target.h"
#include "compiler/schedule/decisions.h"
#include "compiler/schedule/tile_shape.h"

namespace kiln::compiler {

// All that the tiling of a matmul, a convolution or a pooling depends on.
struct ContractionShape {
  // The extents of its loops, by their role. Each list has the outermost loop first.
  Exprs batch;  // The loops of the result that are neither rows nor columns.
  Exprs rows;
  Expr columns = 1;
  Exprs depth;        // The reducing loops.
  Exprs panel_batch;  // The batch loops that index the panel, such as a projection's heads.

  int64_t lanes = 1;  // How many columns one vector holds.
  // Whether every operand changes along the columns, as in a pooling or a depthwise convolution.
  // The rows of a tile then share loads only where their windows overlap.
  bool slides = false;
  bool panel_is_weight = false;
  int64_t panels = 1;           // How many products multiply the same rows, each by its own panel.
  bool rows_are_local = false;  // Whether the kernel computes the rows itself, a band at a time.

  // How many elements of the innermost reducing loop a dot instruction could take, or 0.
  int64_t dot_width = 0;
  bool multiplies_shorts = false;  // No CPU does that in tiles.
  Expr row_operand_bytes;          // The size of the operand that is not the panel.
  bool can_copy_rows = false;      // Whether that operand is read-only and is not the panel too.
  Expr result_bytes;
  bool result_is_contiguous = false;  // Along the columns.
  int64_t epilogue_cost = 0;  // Roughly the instructions that follow the sum, for each vector.
};

// Which loops of a tile are unrolled in its epilogue. Tuning records hold these numbers.
enum class Epilogue : uint8_t {
  kRolled = 0,
  kVectorsUnrolled = 1,
  kUnrolled = 2,
  // The vectors of a row become one wide vector, so that their instructions are interleaved.
  kInterleaved = 3,
};

// The tiling that has been chosen for one contraction.
struct TilePlan {
  int64_t dot_width = 0;    // The elements in a word of the dot instruction, or 0 if it is unused.
  int64_t tile_words = 0;   // The words that the instruction "tiles" takes, or 0 if it is unused.
  int64_t depth_block = 0;  // How much of the innermost reducing loop is summed at a time, or 0.
  Tile tile;

  // Whether the loop over tiles of rows is outside the loop over columns, which suits weights that
  // stay in the cache. Otherwise one panel is used for many tiles of rows before the next is read.
  bool rows_outside = false;
  int64_t row_chunk = 0;  // How many tiles of rows share a panel, or 0 for all of them.
  // With depth blocks, how many of a chunk's tiles one task takes, or 0 for all of them.
  int64_t task_tiles = 0;
  int64_t panel_tiles = 1;  // The width of a panel, in tiles.

  std::vector<int64_t> tails;  // The heights of the shorter tiles that get code of their own.
  int64_t unrolled_taps = 0;   // How many of a window's innermost reducing loops are unrolled.
  Epilogue epilogue = Epilogue::kUnrolled;
  bool copy_rows = false;  // Whether a tile's rows are gathered once for all the columns.
  // Whether a task takes a whole panel of columns, or all of them, and so finds the addresses of
  // its rows only once.
  bool whole_rows = false;
  bool fetches = false;  // Whether each tile prefetches lines of the image and of the result.

  bool is_blocked() const { return depth_block > 0; }
};

// Chooses a tiling. The choices that tuning may vary go through `decisions`.
TilePlan PlanTiles(const ContractionShape& shape, const Target& target, Decisions& decisions);

// Returns whether the loop over panels is outside the loop over tiles of rows, so that those tiles
// share a panel.
bool PanelIsOuter(const ContractionShape& shape, const TilePlan& plan);

// The two functions below also take facts that are known only once the loops are tiled.

// Returns whether a panel that cannot be packed should be copied into scratch memory.
// `is_contiguous` says that the lanes of a vector are already adjacent in the operand.
bool ShouldCopyPanel(const ContractionShape& shape, const TilePlan& plan, bool is_contiguous,
                     Decisions& decisions);

struct InnerLoopPlan {
  // The loop whose next iteration reads the part of the panel to prefetch.
  enum class Prefetch : uint8_t { kNothing, kNextBlock, kNextPanel, kNextBatch };

  int64_t unrolled_steps = 1;
  Prefetch prefetch_panel = Prefetch::kNothing;
  bool prefetch_rows = false;
};

// Chooses the unrolling and prefetching for a product whose innermost reducing loop has `steps`
// iterations.
InnerLoopPlan PlanInnerLoop(const ContractionShape& shape, const TilePlan& plan, const Expr& steps,
                            bool panel_is_packed, Decisions& decisions);

}  // namespace kiln::compiler
