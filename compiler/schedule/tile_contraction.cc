#include "compiler/schedule/tile_contraction.h"

#include <algorithm>
#include <limits>

#include "compiler/schedule/primitives.h"

namespace kiln {
namespace {

// Each row may need a pointer in a general register, and a way of the L1 cache.
constexpr int64_t kMostRows = 8;
constexpr int64_t kMostVectors = 4;
// Dearer epilogues run in a loop over the rows, to keep the code small.
constexpr int64_t kDearestUnrolledEpilogue = 12;
constexpr int64_t kMostUnrolledTaps = 9;
constexpr int64_t kLeastTilesToCopy = 4;
constexpr int64_t kLeastTasks = 8;
constexpr int64_t kLeastWasteForTail = 40;  // One row in so many.

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Tile {
  int64_t rows = 1;
  int64_t vectors = 1;
};

// One operand, seen from the output's loops.
struct Operand {
  std::string buffer;
  Expr offset;
  bool is_weight = false;
};

class ContractionTiler {
 public:
  ContractionTiler(Planner& p, const std::string& anchor, const std::string& out)
      : p_(p), anchor_(anchor), out_(out) {}

  bool Run() {
    if (!IsTileable()) return false;
    p_.SplitAtDivisions(out_, [&] { return Offsets(); });
    p_.SplitAtDivisions(anchor_, [&] { return Offsets(); });
    if (!ChooseColumns()) return false;
    const bool shared = Depends(broadcast_, columns_);
    lanes_ = p_.LanesFor(anchor_, p_.Estimate(out_, {columns_}));
    Names rows = p_.LoopsOf(out_);
    std::erase_if(rows, [&](const std::string& loop) {
      return loop == columns_ || (Depends(panel_, loop) && has_two_);
    });
    // Without an operand to share along the row, only neighbours in the image gain from a tile.
    if (shared && rows.size() > 1) rows.erase(rows.begin(), rows.end() - 1);
    const Names batch = Without(p_.LoopsOf(out_), Concatenated({rows, {columns_}}));
    depth_ = p_.Estimate(anchor_, p_.LoopsOf(anchor_, true));
    const Tile tile = shared ? SlidingTile(rows) : BestTile(rows);

    p_.Reorder(out_, Concatenated({batch, rows, {columns_}}));
    Names row_tiles;
    Names inside;
    if (!rows.empty()) {
      const std::string all_rows = p_.Fuse(out_, rows);
      const Expr height = p_.ExtentOf(out_, all_rows);
      const auto [outer, inner] = p_.Split(out_, all_rows, tile.rows);
      row_tiles = {outer};
      if (!shared) AddTails(inner, tile.rows, height);
      inside = {inner};
    }
    const auto [column_tiles, within] = p_.Split(out_, columns_, tile.vectors * lanes_);
    const auto [vectors, lanes] = p_.Split(out_, within, lanes_);
    inside.insert(inside.end(), {vectors, lanes});
    column_tiles_ = column_tiles;
    const Names outside = OrderTiles(batch, row_tiles, shared);
    p_.Reorder(out_, Concatenated({outside, inside}));
    p_.Do(Primitive::kComputeAt, anchor_, {out_, outside.back()});
    const std::string sum = ScheduleTile(inside, shared);
    p_.Parallelize(out_, SupplyPanel(sum, outside, row_tiles));
    return true;
  }

 private:
  bool IsTileable() const {
    const Stage& stage = p_.kernel().stage(anchor_);
    const std::vector<Scalar> loads = stage.Loads();
    const Scalar& value = stage.assignments[0].value;
    const auto is_load = [](const Scalar& scalar) {
      return (scalar->kind == ScalarNode::Kind::kGuard ? scalar->operands[0] : scalar)->kind ==
             ScalarNode::Kind::kLoad;
    };
    const bool product =
        loads.size() == 2 && value->op == Op::kMul && std::ranges::all_of(value->operands, is_load);
    const bool window = loads.size() == 1 && is_load(value);
    const std::vector<Scalar> reads = Reads();
    const auto same = [&](const Scalar& read) { return read->index == reads[0]->index; };
    const auto picks = [&](const std::string& loop) {
      return std::ranges::any_of(reads[0]->index,
                                 [&](const Expr& expr) { return expr.Uses(loop); });
    };
    return (product || window) && stage.assignments.size() == 1 && !stage.loops.empty() &&
           !reads.empty() && std::ranges::all_of(reads, same) &&
           std::ranges::all_of(p_.LoopsOf(out_), picks) && !p_.LoopsOf(out_).empty();
  }

  // The output's loads of the anchor.
  std::vector<Scalar> Reads() const {
    std::vector<Scalar> reads = p_.kernel().stage(out_).Loads();
    std::erase_if(reads, [&](const Scalar& load) { return load->name != anchor_; });
    return reads;
  }

  std::vector<Operand> Operands() const {
    const Stage& stage = p_.kernel().stage(anchor_);
    Ranges ranges = p_.kernel().RangesOf(stage);
    for (const Loop& loop : p_.kernel().stage(out_).loops) ranges.Declare(loop.name, loop.extent);
    const Exprs read_at = Reads()[0]->index;
    Substitution values;
    for (size_t d = 0; d < read_at.size(); ++d) values[stage.index[d].ToString()] = read_at[d];
    std::vector<Operand> operands;
    for (const Scalar& load : stage.Loads()) {
      const Buffer& buffer = p_.kernel().buffer(load->name);
      operands.push_back({buffer.name,
                          ranges.Simplify(buffer.type.Offset(Substitute(load->index, values))),
                          buffer.role == Buffer::Role::kWeight});
    }
    return operands;
  }

  Exprs Offsets() const {
    Exprs offsets;
    for (const Operand& operand : Operands()) offsets.push_back(operand.offset);
    return offsets;
  }

  static bool Depends(const Operand& operand, const std::string& loop) {
    return operand.offset.Uses(loop);
  }

  // The columns are the loop that runs along vectors. The panel is the operand read as vectors.
  bool ChooseColumns() {
    const std::vector<Operand> operands = Operands();
    const Names loops = p_.LoopsOf(out_);
    has_two_ = operands.size() == 2;
    const auto choose = [&](const Operand& panel, const Operand& other, int64_t least) {
      for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
        if (!Depends(panel, *loop) || Depends(other, *loop) || p_.Estimate(out_, {*loop}) < least)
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

  // The tile with the fewest cycles by a simple model: an FMA each, a little for loads, enough
  // accumulators to hide latency, and the rate at which the panel streams from the cache.
  Tile BestTile(const Names& rows) const {
    const Target& target = p_.target();
    const int64_t height = p_.Estimate(out_, rows);
    const int64_t width = DivideUp(p_.Estimate(out_, {columns_}), lanes_);
    Tile best;
    double least = std::numeric_limits<double>::infinity();
    for (int64_t vectors = 1; vectors <= kMostVectors; ++vectors) {
      for (int64_t count = 1; count <= kMostRows; ++count) {
        if ((count + 1) * vectors + (target.has_fma ? 1 : 2) > target.vector_registers) continue;
        const bool fits = depth_ * vectors * target.vector_bytes <= target.l2_bytes / 2;
        double step = std::max({static_cast<double>(count * vectors), 8.0,
                                static_cast<double>(vectors) * (fits ? 5 : 8)});
        step += 0.25 * static_cast<double>(count + vectors) + 0.5;
        const double cycles =
            step * static_cast<double>(DivideUp(height, count) * DivideUp(width, vectors));
        if (cycles < least) {
          least = cycles;
          best = {count, vectors};
        }
      }
    }
    return best;
  }

  // A last tile of few rows gets code of its own, where that saves enough to be worth compiling.
  void AddTails(const std::string& loop, int64_t rows, const Expr& height) {
    for (int64_t count = 1; count < rows; ++count) {
      const bool wanted = height.is_constant()
                              ? height.value() % rows == count &&
                                    (rows - count) * kLeastWasteForTail > height.value()
                              : count <= 2 || (count == 4 && rows > 5);
      if (wanted) p_.Do(Primitive::kTail, out_, {loop}, count);
    }
  }

  Tile SlidingTile(const Names& rows) const {
    const int64_t height = p_.Estimate(out_, rows);
    Tile best;
    const auto loads = [&](int64_t count) { return DivideUp(height, count) * (count + 2); };
    for (int64_t count = 2; count <= kMostRows; ++count) {
      if (loads(count) <= loads(best.rows)) best.rows = count;
    }
    return best;
  }

  // Small weights stay in the cache while the rows stream past once. Otherwise one panel does.
  Names OrderTiles(const Names& batch, Names& row_tiles, bool shared) {
    const int64_t panel_bytes =
        depth_ * p_.Estimate(out_, {column_tiles_}) * kMostVectors * p_.target().vector_bytes;
    if (shared || (panel_.is_weight && panel_bytes <= p_.target().l2_bytes / 4))
      return Concatenated({batch, row_tiles, {column_tiles_}});
    // A copied panel is shared only within one task, so tall products are cut into more tasks.
    const int64_t tasks = p_.Estimate(out_, Concatenated({batch, {column_tiles_}}));
    const int64_t tiles = p_.Estimate(out_, row_tiles);
    const int64_t per_task = std::max(DivideUp(tiles * tasks, kLeastTasks), 4 * kLeastTilesToCopy);
    if (panel_.is_weight || per_task >= tiles)
      return Concatenated({batch, {column_tiles_}, row_tiles});
    const auto [chunks, within] = p_.Split(out_, row_tiles[0], per_task);
    row_tiles = {within};
    return Concatenated({batch, {chunks, column_tiles_, within}});
  }

  // Returns the stage that holds the sum.
  std::string ScheduleTile(const Names& inside, bool shared) {
    const Names reducing = p_.LoopsOf(anchor_, true);
    p_.Reorder(anchor_, Concatenated({reducing, inside}));
    const Names registers(inside.begin(), inside.end() - 1);
    p_.Mark(Primitive::kUnroll, anchor_, registers);
    p_.Mark(Primitive::kVectorize, anchor_, {inside.back()});
    for (Names taps = reducing; shared && !taps.empty(); taps.erase(taps.begin())) {
      if (p_.Estimate(anchor_, taps) > kMostUnrolledTaps) continue;
      p_.Mark(Primitive::kUnroll, anchor_, taps);
      break;
    }
    p_.Mark(Primitive::kVectorize, out_, {inside.back()});
    if (CostOf(p_.kernel().stage(out_)) > kDearestUnrolledEpilogue)
      return p_.AddStage(Primitive::kCacheWrite, anchor_);
    p_.Mark(Primitive::kUnroll, out_, registers);
    return anchor_;
  }

  // Packs the panel if it is a weight, or else copies it where that pays. Returns the leading loops
  // that can be parallel.
  Names SupplyPanel(const std::string& sum, Names outside, const Names& row_tiles) {
    if (!has_two_ || panel_.buffer == broadcast_.buffer) return outside;
    const Stage& stage = p_.kernel().stage(sum);
    const std::vector<Scalar> loads = stage.Loads();
    const Scalar load = *std::ranges::find(loads, panel_.buffer, &ScalarNode::name);
    const std::string lanes = stage.loops.back().name;
    const bool panel_is_outer = outside.back() != column_tiles_;
    if (CanPack(p_.kernel(), stage, *load)) {
      p_.Do(Primitive::kPack, p_.AddStage(Primitive::kCacheRead, sum, {panel_.buffer}));
      const Names reducing =
          Depends(broadcast_, columns_) ? Names() : p_.Collapse(sum, p_.LoopsOf(sum, true));
      if (panel_is_outer && !reducing.empty() && p_.Estimate(out_, {column_tiles_}) > 1) {
        p_.Do(Primitive::kPrefetch, sum, {panel_.buffer, column_tiles_, reducing.back()});
      }
      return outside;
    }
    const int64_t tiles = p_.Estimate(out_, row_tiles);
    if (!panel_is_outer ||
        tiles < (HasUnitStride(p_.kernel().OffsetOf(stage, *load), lanes) ? kLeastTilesToCopy : 2))
      return outside;
    const std::string copy = p_.AddStage(Primitive::kCacheRead, sum, {panel_.buffer});
    p_.Do(Primitive::kComputeAt, copy, {out_, column_tiles_});
    p_.Mark(Primitive::kVectorize, copy, {lanes});
    outside.pop_back();
    return outside;
  }

  Planner& p_;
  const std::string& anchor_;
  const std::string& out_;
  Operand panel_;
  Operand broadcast_;
  bool has_two_ = false;
  std::string columns_;
  std::string column_tiles_;
  int64_t lanes_ = 1;
  int64_t depth_ = 1;
};

}  // namespace

bool TileContraction(Planner& p, const std::string& anchor, const std::string& out) {
  return ContractionTiler(p, anchor, out).Run();
}

}  // namespace kiln
