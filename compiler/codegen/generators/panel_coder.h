// What the tiles of a packed product share: reading a panel, and covering the rows with tiles.
#pragma once

#include <functional>

#include "compiler/codegen/generators/coder.h"
#include "compiler/ir/packed_product.h"

namespace kiln::compiler {

// How far ahead a tile that decodes its weights prefetches them. Decoding takes so many
// instructions for each line, above all without AVX-512, that the CPU would have too few loads
// under way.
inline constexpr int64_t kRunsAhead = 32;

// The part of a packed product's result that is held in registers.
struct ProductTile {
  int64_t rows = 0;
  int64_t vectors = 0;
  Code row;     // The first one.
  Code column;  // The first one, within the panel.
};

// One task of a packed product: a panel of weights, and the rows that it multiplies. Creating it
// emits code, so it is valid only where that code has run.
class Panel {
 public:
  Panel(const Coder& c, const Node& node, const Code& task);

  const Code& first_row() const { return first_row_; }
  const Code& end_row() const { return end_row_; }
  int64_t bits() const { return bits_; }
  int64_t depth() const { return depth_; }
  // Returns how many steps along the depth a loop takes at a time. They lie within one block.
  int64_t run() const { return run_; }
  bool has_zero_points() const { return static_cast<bool>(zero_points_); }
  // Returns the floats that the codes stand for, or null if they stand for integers.
  const Tensor* table() const {
    return node_.attributes.contains("table") ? &node_.tensor("table") : nullptr;
  }
  ElementType zero_point_type() const { return node_.operands[3].element(); }

  // These load a vector of columns from `column` on. Words gives the codes of one word along the
  // depth, made unsigned if they are signed. Floats is for weights that are not quantised.
  Code Words(const Code& word, const Code& column) const;
  Code Floats(const Code& step, const Code& column) const;
  Code Scales(const Code& run, const Code& column) const;
  // Returns int32s that match Words, or float32s if the zero points are floats.
  Code ZeroPoints(const Code& run, const Code& column) const;
  // Prefetches the codes and the scales of a run. Runs past the depth are those of later panels.
  void PrefetchRun(const Code& run) const;

  // Covers the rows from `first` to `end` with tiles of `rows` by `vectors`, and what is left with
  // shorter and wider ones.
  void ForEachTile(const Code& first, const Code& end, int64_t rows, int64_t vectors,
                   const std::function<void(const ProductTile&)>& body) const;
  // These access a vector of a tile's result. They leave out the columns that the panel lacks.
  Code LoadResult(const ProductTile& tile, int64_t row, int64_t vector) const;
  void StoreResult(const ProductTile& tile, int64_t row, int64_t vector, const Code& value) const;

 private:
  // Returns the address of a vector of a tile's result, and the number of its lanes that exist.
  std::pair<Code, Code> ResultOf(const ProductTile& tile, int64_t row, int64_t vector) const;
  int64_t PanelBytes(size_t operand) const;
  // Prefetches the share of the next panel that falls to one of the `tiles` of this one.
  void PrefetchNext(const Code& tile, const Code& tiles) const;
  Code BlockOf(const Code& run) const;
  // Returns whether a tile of that many rows can be needed after the taller ones.
  bool MayLeave(int64_t rows, int64_t tallest) const;

  const Coder& c_;
  const Node& node_;
  int64_t bits_;
  int64_t depth_;
  int64_t run_;
  Code first_row_;
  Code end_row_;
  Code first_column_;
  Code codes_;
  Code scales_;
  Code zero_points_;
};

// These multiply a panel by rows that are quantised, or that are floats.
void MultiplyBytes(Coder& c, const Panel& panel);
void MultiplyFloats(Coder& c, const Panel& panel);

}  // namespace kiln::compiler
