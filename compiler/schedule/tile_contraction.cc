#include "compiler/schedule/tile_contraction.h"

#include <algorithm>
#include <optional>

#include "compiler/loop/dot_product.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/primitives.h"
#include "compiler/schedule/tile_shape.h"

namespace kiln {
namespace {

// Dearer epilogues run in a loop over the rows, to keep the code small.
constexpr int64_t kDearestUnrolledEpilogue = 12;
constexpr int64_t kMostUnrolledTaps = 9;
constexpr int64_t kLeastTilesToCopy = 4;
constexpr int64_t kLeastTasks = 8;
constexpr int64_t kLeastWasteForTail = 40;  // One row in so many.

// So many rows share a panel of weights before the next one is read.
constexpr int64_t kMostRowsInChunk = 256;
// A loop of no more products than this spends too much on its counter.
constexpr int64_t kLargestTileToUnroll = 12;
constexpr int64_t kUnrolledSteps = 4;

class ContractionTiler {
 public:
  ContractionTiler(Planner& p, const std::string& anchor, const std::string& out)
      : p_(p), anchor_(anchor), products_(anchor), out_(out) {}

  bool Run() {
    if (!IsTileable(p_, anchor_, out_)) return false;
    p_.SplitAtDivisions(out_, [&] { return Offsets(); });
    p_.SplitAtDivisions(anchor_, [&] { return Offsets(); });
    if (!ChooseColumns()) return false;
    const bool shared = broadcast_.DependsOn(columns_);
    lanes_ = p_.LanesFor(anchor_, p_.Estimate(out_, {columns_}));
    const Names rows = ChooseRows(shared);
    const Names batch = Without(p_.LoopsOf(out_), Concatenated({rows, {columns_}}));
    height_ = p_.Estimate(out_, rows);
    if (!shared && panel_.is_weight) SplitOffDot();
    depth_ = p_.Estimate(anchor_, Reducing());
    if (!dot_.empty()) SplitOffWords();
    tile_ = shared ? SlidingTile(height_) : BlockAndChooseTile();

    p_.Reorder(out_, Concatenated({batch, rows, {columns_}}));
    Names row_tiles;
    Names inside;
    if (!rows.empty()) {
      const std::string all_rows = p_.Fuse(out_, rows);
      exact_height_ = p_.ExtentOf(out_, all_rows);
      const auto [outer, inner] = p_.Split(out_, all_rows, tile_.rows);
      row_tiles = {outer};
      inside = {inner};
    }
    const auto [column_tiles, within] = p_.Split(out_, columns_, tile_.vectors * lanes_);
    const auto [vectors, lanes] = p_.Split(out_, within, lanes_);
    inside.insert(inside.end(), {vectors, lanes});
    column_tiles_ = column_tiles;
    Names outside = OrderTiles(batch, row_tiles, shared);
    p_.Reorder(out_, Concatenated({outside, inside}));
    if (blocked()) {
      NestBlocks(row_tiles[0], inside);
    } else {
      p_.Do(Primitive::kComputeAt, anchor_, {out_, outside.back()});
    }
    if (!shared && !rows.empty() && words_.empty()) AddTails(blocked() ? anchor_ : out_, inside[0]);
    ScheduleTile(inside, shared);
    if (!SupplyPanel(outside, row_tiles) || blocked()) outside.pop_back();
    p_.Parallelize(out_, outside);
    return true;
  }

 private:
  Exprs Offsets() const { return OffsetsOf(p_, anchor_, out_); }

  // The columns are the loop that runs along vectors. The panel is the operand read as vectors.
  bool ChooseColumns() {
    const std::vector<Operand> operands = OperandsOf(p_, anchor_, out_);
    const Names loops = p_.LoopsOf(out_);
    has_two_ = operands.size() == 2;
    const auto choose = [&](const Operand& panel, const Operand& other, int64_t least) {
      for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
        if (!panel.DependsOn(*loop) || other.DependsOn(*loop) || p_.Estimate(out_, {*loop}) < least)
          continue;
        panel_ = panel;
        broadcast_ = other;
        columns_ = *loop;
        return true;
      }
      return false;
    };
    const Operand& left = operands.front();
    const Operand& right = operands.back();
    const int64_t half_vector = p_.LanesFor(anchor_, kMaxElements) / 2;
    if (choose(right, left, half_vector)) return true;
    if (left.is_weight && choose(left, right, half_vector)) return true;
    const Names reducing = p_.LoopsOf(anchor_, true);
    const bool sums_along_memory = std::ranges::any_of(reducing, [&](const std::string& loop) {
      return HasUnitStride(left.offset, loop) && p_.Estimate(anchor_, {loop}) >= 2 * half_vector;
    });
    if (!HasUnitStride(left.offset, loops.back()) && choose(right, left, 2)) return true;
    panel_ = right;
    broadcast_ = left;
    columns_ = loops.back();
    return !sums_along_memory;
  }

  // The loops along which a tile shares the panel.
  Names ChooseRows(bool shared) const {
    Names rows = p_.LoopsOf(out_);
    std::erase_if(rows, [&](const std::string& loop) {
      return loop == columns_ || (panel_.DependsOn(loop) && has_two_);
    });
    // Without an operand to share along the row, only neighbours in the image gain from a tile.
    return shared && !rows.empty() ? Names{rows.back()} : rows;
  }

  // The loops of the products, without those that an instruction does.
  Names Reducing() const { return Without(p_.LoopsOf(products_, true), {words_, dot_}); }

  int64_t Width() const { return DivideUp(p_.Estimate(out_, {columns_}), lanes_); }

  void SplitOffDot() {
    const int64_t width = DotWidthOf(p_.kernel().stage(anchor_));
    const Names loops = Reducing();
    if (width == 0 || loops.empty() || !HasUnitStride(broadcast_.offset, loops.back()) ||
        Mod(p_.ExtentOf(anchor_, loops.back()), width) != 0)
      return;
    dot_ = p_.Split(anchor_, loops.back(), width).second;
    dot_width_ = width;
  }

  void SplitOffWords() {
    const std::string run = Reducing().back();
    const int64_t words = WordsInTile(p_.target(), height_, Width(), p_.Estimate(anchor_, {run}));
    if (words > 0) words_ = p_.Split(anchor_, run, words).second;
  }

  bool blocked() const { return !blocks_.empty(); }

  // A deep panel of weights that several tiles read is summed a block at a time.
  Tile BlockAndChooseTile() {
    if (!words_.empty()) return {height_ > kTileSide ? 2 * kTileSide : kTileSide, 2};
    const auto tile_for = [&](int64_t steps) {
      return BestTile(p_.target(), height_, Width(), steps, dot_width_);
    };
    const Names loops = Reducing();
    const Expr run = loops.empty() ? 0 : p_.ExtentOf(anchor_, loops.back());
    if (!panel_.is_weight || !run.is_constant() || run == 0) return tile_for(depth_);
    const int64_t block = DepthBlock(p_.target(), depth_, run.value());
    const Tile tile = tile_for(depth_ / run.value() * block);
    if (block == run || height_ <= tile.rows) return tile_for(depth_);
    blocks_ = p_.Split(anchor_, loops.back(), block).first;
    products_ = p_.AddStage(Primitive::kFactor, anchor_, {blocks_});
    return tile;
  }

  // The anchor holds the sums of a column of tiles, and adds each block's products to them.
  void NestBlocks(const std::string& row_tiles, const Names& inside) {
    p_.Do(Primitive::kComputeAt, anchor_, {out_, column_tiles_});
    p_.Do(Primitive::kTrim, anchor_, {row_tiles});
    p_.Reorder(anchor_, Concatenated({{blocks_, row_tiles}, inside}));
    p_.Do(Primitive::kComputeAt, products_, {anchor_, row_tiles});
    p_.Mark(Primitive::kUnroll, anchor_, {inside.begin(), inside.end() - 1});
    p_.Mark(Primitive::kVectorize, anchor_, {inside.back()});
  }

  // A last tile of few rows gets code of its own, where that saves enough to be worth compiling.
  void AddTails(const std::string& stage, const std::string& loop) {
    const int64_t rows = tile_.rows;
    const Expr& height = exact_height_;
    for (int64_t count = 1; count < rows; ++count) {
      const bool wanted = height.is_constant()
                              ? height.value() % rows == count &&
                                    (rows - count) * kLeastWasteForTail > height.value()
                              : count <= 2 || (count == 4 && rows > 5);
      if (wanted) p_.Do(Primitive::kTail, stage, {loop}, count);
    }
  }

  // Small weights stay in the cache while the rows stream past once. Otherwise one panel does.
  Names OrderTiles(const Names& batch, Names& row_tiles, bool shared) {
    const int64_t panel_bytes =
        depth_ * p_.Estimate(out_, {column_tiles_}) * kMostTileVectors * p_.target().vector_bytes;
    if (shared || (panel_.is_weight && !blocked() && panel_bytes <= p_.target().l2_bytes / 4))
      return Concatenated({batch, row_tiles, {column_tiles_}});
    const std::optional<int64_t> chunk =
        row_tiles.empty() ? std::nullopt : TilesInChunk(batch, p_.Estimate(out_, row_tiles));
    if (!chunk) return Concatenated({batch, {column_tiles_}, row_tiles});
    const auto [chunks, within] = p_.Split(out_, row_tiles[0], *chunk);
    row_tiles = {within};
    return Concatenated({batch, {chunks, column_tiles_, within}});
  }

  // How many tiles of rows to take at a time, if not all.
  std::optional<int64_t> TilesInChunk(const Names& batch, int64_t tiles) const {
    if (!panel_.is_weight) {
      // A copied panel is shared only within one task, so tall products are cut into more tasks.
      const int64_t tasks = p_.Estimate(out_, Concatenated({batch, {column_tiles_}}));
      const int64_t most = std::max(DivideUp(tiles * tasks, kLeastTasks), 4 * kLeastTilesToCopy);
      return most < tiles ? std::optional(most) : std::nullopt;
    }
    // The rows are read again for each panel, so they should stay in the cache.
    const Expr bytes = p_.kernel().buffer(broadcast_.buffer).type.bytes();
    const int64_t room = p_.target().l2_bytes / 2;
    const int64_t row_bytes = bytes.is_constant() && exact_height_.is_constant()
                                  ? DivideUp(bytes.value(), height_)
                                  : depth_ * 4;
    const int64_t rows = std::clamp(room / row_bytes, kMostRowsInChunk / 2, kMostRowsInChunk);
    const int64_t most = DivideUp(rows, tile_.rows);
    if (!exact_height_.is_constant()) return most;
    if (tiles <= most || (!blocked() && ProveAtMost(bytes, room))) return std::nullopt;
    return DivideUp(tiles, DivideUp(tiles, most));
  }

  void ScheduleTile(const Names& inside, bool shared) {
    const Names reducing = Reducing();
    // The packing follows this order, and so has the dot's elements side by side.
    p_.Reorder(products_, Concatenated({reducing, {words_}, inside, {dot_}}));
    const Names registers(inside.begin() + (words_.empty() ? 0 : 1), inside.end() - 1);
    p_.Mark(Primitive::kUnroll, products_, Concatenated({registers, {dot_}}));
    p_.Mark(Primitive::kVectorize, products_, {inside.back()});
    inside_ = inside;
    for (Names taps = reducing; shared && !taps.empty(); taps.erase(taps.begin())) {
      if (p_.Estimate(anchor_, taps) > kMostUnrolledTaps) continue;
      p_.Mark(Primitive::kUnroll, anchor_, taps);
      break;
    }
    p_.Mark(Primitive::kVectorize, out_, {inside.back()});
    if (blocked()) return;
    if (words_.empty() && CostOf(p_.kernel().stage(out_)) > kDearestUnrolledEpilogue) {
      products_ = p_.AddStage(Primitive::kCacheWrite, anchor_);
    } else {
      p_.Mark(Primitive::kUnroll, out_, registers);
    }
  }

  // Packs the panel if it is a weight, or else copies it where that pays. Returns whether the
  // innermost of the loops outside a tile can still be parallel.
  bool SupplyPanel(const Names& outside, const Names& row_tiles) {
    const Stage& stage = p_.kernel().stage(products_);
    const std::vector<Scalar> loads = stage.Loads();
    const Scalar load = *std::ranges::find(loads, panel_.buffer, &ScalarNode::name);
    const bool panel_is_outer = outside.back() != column_tiles_;
    const bool is_own = has_two_ && panel_.buffer != broadcast_.buffer;
    const bool packs = is_own && CanPack(p_.kernel(), stage, *load);
    const bool along_lanes = HasUnitStride(p_.kernel().OffsetOf(stage, *load), inside_.back());
    const bool copies = is_own && !packs && panel_is_outer &&
                        p_.Estimate(out_, row_tiles) >= (along_lanes ? kLeastTilesToCopy : 2);
    const std::string copy =
        packs || copies ? p_.AddStage(Primitive::kCacheRead, products_, {panel_.buffer}) : "";
    if (packs) p_.Do(Primitive::kPack, copy);
    if (copies) {
      p_.Do(Primitive::kComputeAt, copy, {out_, column_tiles_});
      p_.Reorder(copy,
                 Concatenated({Without(p_.LoopsOf(copy), {inside_.back()}), {inside_.back()}}));
      p_.Mark(Primitive::kVectorize, copy, {inside_.back()});
    }
    p_.Reorder(products_, Concatenated({{dot_}, inside_}));
    if (!broadcast_.DependsOn(columns_)) TuneSteps(packs && panel_is_outer);
    return !copies;
  }

  void TuneSteps(bool prefetches) {
    Names steps = p_.Collapse(products_, Reducing());
    if (steps.empty()) return;
    if (dot_.empty() && height_ > tile_.rows &&
        tile_.rows * tile_.vectors <= kLargestTileToUnroll &&
        Mod(p_.ExtentOf(products_, steps.back()), kUnrolledSteps) == 0) {
      const auto [outer, inner] = p_.Split(products_, steps.back(), kUnrolledSteps);
      p_.Mark(Primitive::kUnroll, products_, {inner});
      steps.back() = outer;
    }
    const std::string& next = blocked() ? blocks_ : column_tiles_;
    if (prefetches && (blocked() || p_.Estimate(out_, {column_tiles_}) > 1))
      p_.Do(Primitive::kPrefetch, products_, {panel_.buffer, next, steps.back()});
    const std::string instruction(words_.empty() ? kDotInstruction : kTileInstruction);
    if (CanUse(instruction, p_.kernel(), p_.kernel().stage(products_)))
      p_.Do(Primitive::kTensorize, products_, {instruction});
  }

  Planner& p_;
  const std::string& anchor_;
  std::string products_;  // The anchor, or the stage that has taken over its work.
  const std::string& out_;
  Operand panel_;
  Operand broadcast_;
  bool has_two_ = false;
  std::string columns_;
  std::string column_tiles_;
  std::string blocks_;  // These three are reducing loops, or empty.
  std::string words_;
  std::string dot_;
  Names inside_;  // The loops of a tile, the lanes last.
  int64_t dot_width_ = 0;
  int64_t lanes_ = 1;
  int64_t depth_ = 1;
  int64_t height_ = 1;  // A guess, where the exact one is not a constant.
  Expr exact_height_ = 1;
  Tile tile_;
};

}  // namespace

bool TileContraction(Planner& p, const std::string& anchor, const std::string& out) {
  return ContractionTiler(p, anchor, out).Run();
}

}  // namespace kiln
