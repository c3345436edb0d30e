#include "compiler/schedule/tile_contraction.h"

#include <algorithm>
#include <optional>

#include "compiler/loop/dot_product.h"
#include "compiler/loop/verify_kernel.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/primitives.h"
#include "compiler/schedule/tile_shape.h"

namespace kiln {
namespace {

// Dearer epilogues run in a loop over the rows, to keep the code small.
constexpr int64_t kDearestUnrolledEpilogue = 12;
constexpr int64_t kFewRegisters = 16;
constexpr int64_t kSmallWeightBytes = int64_t{288} * 1024;
constexpr int64_t kMostUnrolledTaps = 9;
constexpr int64_t kLeastTilesToCopy = 4;
constexpr int64_t kLeastTasks = 8;
constexpr int64_t kLeastWasteForTail = 40;  // One row in so many.

// So many rows share a panel of weights before the next one is read.
constexpr int64_t kMostRowsInChunk = 256;
// A loop of one step spends too much on its counter. A small tile does four, and a large one two.
constexpr int64_t kLargestSmallTile = 12;

// How far tuning may go.
constexpr int64_t kMostVectors = 8;
constexpr int64_t kMostUnrolledProducts = 400;
constexpr int64_t kLeastBlock = 16;
constexpr int64_t kMostBlock = 2048;
constexpr int64_t kMostTilesTogether = 128;

// Which loops of a tile are unrolled in its epilogue.
constexpr int64_t kNothing = 0;
constexpr int64_t kVectors = 1;
constexpr int64_t kAll = 2;
// The vectors of a row become one wide one, so that their instructions come interleaved.
constexpr int64_t kInterleaved = 3;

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
    tile_ = shared ? DecideTile([&](int64_t vectors) {
      return Tile{SlidingTile(height_).rows, std::max<int64_t>(vectors, 1)};
    })
                   : BlockAndChooseTile();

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
    column_tiles_ = panels_ = column_tiles;
    Names outside = OrderTiles(batch, row_tiles, shared);
    p_.Reorder(out_, Concatenated({outside, inside}));
    if (blocked()) {
      NestBlocks(row_tiles[0], inside);
    } else {
      p_.Do(Primitive::kComputeAt, anchor_, {out_, outside.back()});
    }
    if (!shared && !rows.empty() && words_.empty()) AddTails(blocked() ? anchor_ : out_, inside[0]);
    ScheduleTile(inside, shared);
    // A task is no smaller than what shares a copy, or the sums of blocks.
    const auto end_at = [&](const std::string& loop) {
      const auto last = std::ranges::find(outside, loop);
      if (last != outside.end()) outside.erase(last + 1, outside.end());
    };
    const bool copies_rows = !shared && !rows.empty() && CopyRows(row_tiles[0]);
    if (!SupplyPanel(row_tiles) || blocked()) end_at(panels_);
    if (copies_rows) end_at(row_tiles[0]);
    if (!shared) TuneSteps(row_tiles, copies_rows);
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
  // Whether a tile of rows meets several tiles of columns before the next one has its turn.
  bool spans_tiles() const { return panels_ != column_tiles_; }

  // `best` gives the rule's tile with so many vectors, or for 0 with any number.
  Tile DecideTile(const std::function<Tile(int64_t)>& best) const {
    const int64_t vectors =
        p_.Decide("vectors", best(0).vectors, Between(1, std::min(Width(), kMostVectors)));
    const int64_t most_rows = std::min(height_, (p_.target().vector_registers - 1) / vectors);
    return {p_.Decide("rows", best(vectors).rows, Between(1, most_rows)), vectors};
  }

  // A deep panel of weights that several tiles read is summed a block at a time.
  Tile BlockAndChooseTile() {
    if (!words_.empty()) return {height_ > kTileSide ? 2 * kTileSide : kTileSide, 2};
    const auto best_for = [&](int64_t steps) {
      return [=, this](int64_t vectors) {
        return BestTile(p_.target(), height_, Width(), steps, dot_width_, vectors);
      };
    };
    const Names loops = Reducing();
    const Expr extent = loops.empty() ? 0 : p_.ExtentOf(anchor_, loops.back());
    if (!panel_.is_weight || !extent.is_constant() || extent == 0)
      return DecideTile(best_for(depth_));
    const int64_t run = extent.value();
    const int64_t taps = depth_ / run;
    int64_t block = DepthBlock(p_.target(), depth_, run);
    if (height_ <= best_for(taps * block)(0).rows) block = run;
    std::vector<int64_t> blocks = DivisorsOf(run, kLeastBlock, kMostBlock);
    blocks.push_back(run);
    block = p_.Decide("depth_block", block, blocks);
    const Tile tile = DecideTile(best_for(taps * block));
    if (block == run || height_ <= tile.rows) return tile;
    blocks_ = p_.Split(anchor_, loops.back(), block).first;
    products_ = p_.AddStage(Primitive::kFactor, anchor_, {blocks_});
    return tile;
  }

  // The anchor holds the sums of the tiles of one panel, and adds each block's products to them.
  void NestBlocks(const std::string& row_tiles, const Names& inside) {
    const Names tiles = spans_tiles() ? Names{row_tiles, column_tiles_} : Names{row_tiles};
    p_.Do(Primitive::kComputeAt, anchor_, {out_, panels_});
    p_.Do(Primitive::kTrim, anchor_, {row_tiles});
    p_.Reorder(anchor_, Concatenated({{blocks_}, tiles, inside}));
    p_.Do(Primitive::kComputeAt, products_, {anchor_, tiles.back()});
    p_.Mark(Primitive::kUnroll, anchor_, {inside.begin(), inside.end() - 1});
    p_.Mark(Primitive::kVectorize, anchor_, {inside.back()});
  }

  // A last tile of few rows gets code of its own, where that saves enough to be worth compiling.
  void AddTails(const std::string& stage, const std::string& loop) {
    const int64_t rows = tile_.rows;
    const Expr& height = exact_height_;
    for (int64_t count = 1; count < rows; ++count) {
      const bool wanted =
          height.is_constant()
              ? height.value() % rows == count &&
                    p_.Whether("tail", (rows - count) * kLeastWasteForTail > height.value())
              : count <= 2 || (count == 4 && rows > 5);
      if (wanted) p_.Do(Primitive::kTail, stage, {loop}, count);
    }
  }

  // Small weights stay in the cache while the rows stream past once. Otherwise one panel does,
  // which is one or more tiles wide.
  Names OrderTiles(const Names& batch, Names& row_tiles, bool shared) {
    const int64_t tiles = p_.Estimate(out_, {column_tiles_});
    Names owners = batch;  // Each head of a projection, say, has weights of its own.
    std::erase_if(owners, [&](const std::string& loop) { return !panel_.DependsOn(loop); });
    if (!owners.empty()) weights_loop_ = owners.back();
    const int64_t bytes =
        p_.Estimate(out_, owners) * depth_ * tiles * tile_.vectors * p_.target().vector_bytes;
    const bool small = shared || (panel_.is_weight &&
                                  bytes <= std::min(p_.target().l2_bytes / 2, kSmallWeightBytes));
    if (!blocked() && (row_tiles.empty() ? small : p_.Whether("rows_outside", small))) {
      panels_.clear();
      return Concatenated({batch, row_tiles, {column_tiles_}});
    }
    if (row_tiles.empty()) return Concatenated({batch, {panels_}});
    const int64_t chunk = DecideChunk(batch, p_.Estimate(out_, row_tiles));
    Names chunks;
    if (chunk > 0)
      std::tie(chunks.emplace_back(), row_tiles[0]) = p_.Split(out_, row_tiles[0], chunk);
    const bool divides = p_.ExtentOf(out_, column_tiles_).is_constant();
    const int64_t width =
        p_.Decide("panel_tiles", 1, DivisorsOf(divides ? tiles : 1, 1, kMostTilesTogether));
    if (width == 1) return Concatenated({batch, chunks, {panels_}, row_tiles});
    std::tie(panels_, column_tiles_) = p_.Split(out_, column_tiles_, width);
    return Concatenated({batch, chunks, {panels_}, row_tiles, {column_tiles_}});
  }

  // 0 stands for all the tiles.
  int64_t DecideChunk(const Names& batch, int64_t tiles) const {
    std::vector<int64_t> even = {0};
    for (const int64_t most : PowersOfTwo(4, std::min(tiles - 1, kMostTilesTogether)))
      even.push_back(DivideUp(tiles, DivideUp(tiles, most)));
    return p_.Decide("row_tiles", TilesInChunk(batch, tiles).value_or(0), even);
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
    if (shared) UnrollTaps(reducing);
    const int64_t form =
        words_.empty()
            ? p_.Decide(
                  "epilogue", EpilogueByRule(shared),
                  Between(kNothing, tile_.vectors * lanes_ <= kMostLanes ? kInterleaved : kAll))
            : kAll;
    if (form != kAll && !blocked()) products_ = p_.AddStage(Primitive::kCacheWrite, anchor_);
    if (form == kVectors || form == kAll)
      p_.Mark(Primitive::kUnroll, out_, form == kAll ? registers : Names{registers.back()});
    p_.Mark(
        Primitive::kVectorize, out_,
        {form == kInterleaved ? p_.Fuse(out_, {registers.back(), inside.back()}) : inside.back()});
  }

  // A window has too little work of its own to hide the latency of a rolled epilogue. With few
  // registers, a product leaves none for an epilogue on its accumulators.
  int64_t EpilogueByRule(bool shared) const {
    if (shared) return kAll;
    if (p_.target().vector_registers <= kFewRegisters) return kVectors;
    return blocked() || CostOf(p_.kernel().stage(out_)) > kDearestUnrolledEpilogue ? kVectors
                                                                                   : kAll;
  }

  void UnrollTaps(const Names& taps) {
    const auto innermost_within = [&](int64_t most) {
      auto first = taps.begin();
      while (first != taps.end() && p_.Estimate(anchor_, {first, taps.end()}) > most) ++first;
      return taps.end() - first;
    };
    const int64_t count =
        p_.Decide("unrolled_taps", innermost_within(kMostUnrolledTaps),
                  Between(0, innermost_within(kMostUnrolledProducts / tile_.rows / tile_.vectors)));
    p_.Mark(Primitive::kUnroll, anchor_, {taps.end() - count, taps.end()});
  }

  // Gathers what a tile reads of its rows, for all the tiles of columns that follow.
  bool CopyRows(const std::string& row_tiles) {
    const Names reducing = Reducing();
    if (!spans_tiles() || !dot_.empty() || reducing.empty() || panel_.buffer == broadcast_.buffer ||
        !p_.kernel().buffer(broadcast_.buffer).is_read_only() || !p_.Whether("copy_rows", false))
      return false;
    // The copy is laid out in the order of its reader's loops.
    p_.Reorder(products_, Concatenated({{inside_[0]}, reducing}));
    const std::string copy = p_.AddStage(Primitive::kCacheRead, products_, {broadcast_.buffer});
    p_.Do(Primitive::kComputeAt, copy, {blocked() ? anchor_ : out_, row_tiles});
    p_.Reorder(products_, Concatenated({reducing, {inside_[0]}}));
    if (const Names loops = p_.LoopsOf(copy); !loops.empty()) {
      const int64_t lanes = p_.LanesFor(copy, p_.Estimate(copy, {loops.back()}));
      p_.Mark(Primitive::kVectorize, copy, {p_.Split(copy, loops.back(), lanes).second});
    }
    return true;
  }

  // Packs the panel if it is a weight, or else copies it where that pays. Returns whether the
  // loops inside that of the panels can still be parallel.
  bool SupplyPanel(const Names& row_tiles) {
    const Stage& stage = p_.kernel().stage(products_);
    const std::vector<Scalar> loads = stage.Loads();
    const Scalar load = *std::ranges::find(loads, panel_.buffer, &ScalarNode::name);
    panel_is_outer_ = !panels_.empty() && !row_tiles.empty();
    const bool is_own = has_two_ && panel_.buffer != broadcast_.buffer;
    packs_ = is_own && CanPack(p_.kernel(), stage, *load);
    const bool along_lanes = HasUnitStride(p_.kernel().OffsetOf(stage, *load), inside_.back());
    const bool copies = is_own && !packs_ && panel_is_outer_ &&
                        p_.Whether("copy_panel", p_.Estimate(out_, row_tiles) >=
                                                     (along_lanes ? kLeastTilesToCopy : 2));
    const std::string copy =
        packs_ || copies ? p_.AddStage(Primitive::kCacheRead, products_, {panel_.buffer}) : "";
    if (packs_) p_.Do(Primitive::kPack, copy);
    if (copies) {
      p_.Do(Primitive::kComputeAt, copy, {out_, panels_});
      p_.Reorder(copy,
                 Concatenated({Without(p_.LoopsOf(copy), {inside_.back()}), {inside_.back()}}));
      p_.Mark(Primitive::kVectorize, copy, {inside_.back()});
    }
    p_.Reorder(products_, Concatenated({{dot_}, inside_}));
    return !copies;
  }

  int64_t DecideUnrolledSteps(const std::string& loop) const {
    const Expr steps = p_.ExtentOf(products_, loop);
    const int64_t products = tile_.rows * tile_.vectors;
    int64_t count = height_ <= tile_.rows ? 1 : products <= kLargestSmallTile ? 4 : 2;
    while (count > 1 && Mod(steps, count) != 0) count /= 2;
    return p_.Decide(
        "unrolled_steps", count,
        DivisorsOf(steps.is_constant() ? steps.value() : 1, 1, kMostUnrolledProducts / products));
  }

  void PrefetchOperands(const Names& row_tiles, bool copies_rows, const std::string& step) {
    std::string next = blocked() ? blocks_ : panel_is_outer_ ? panels_ : column_tiles_;
    if (!blocked() && p_.Estimate(out_, {next}) == 1 && !weights_loop_.empty())
      next = weights_loop_;
    if (packs_ && (blocked() || p_.Estimate(out_, {next}) > 1) &&
        p_.Whether("prefetch_panel", panel_is_outer_))
      p_.Do(Primitive::kPrefetch, products_, {panel_.buffer, next, step});
    if (!blocked() && !copies_rows && !row_tiles.empty() && p_.Estimate(out_, row_tiles) > 1 &&
        p_.Whether("prefetch_rows", false))
      p_.Do(Primitive::kPrefetch, products_, {broadcast_.buffer, row_tiles[0], step});
  }

  void TuneSteps(const Names& row_tiles, bool copies_rows) {
    Names steps = p_.Collapse(products_, Reducing());
    if (steps.empty()) return;
    if (const int64_t count = dot_.empty() ? DecideUnrolledSteps(steps.back()) : 1; count > 1) {
      const auto [outer, inner] = p_.Split(products_, steps.back(), count);
      p_.Mark(Primitive::kUnroll, products_, {inner});
      steps.back() = outer;
    }
    PrefetchOperands(row_tiles, copies_rows, steps.back());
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
  std::string panels_;        // Steps from one panel to the next. Empty where the rows are outside.
  std::string weights_loop_;  // The innermost of the batch's loops that moves the panel, if any.
  bool panel_is_outer_ = false;
  bool packs_ = false;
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
