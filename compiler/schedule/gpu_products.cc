#include "compiler/schedule/gpu_products.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <ranges>

#include "compiler/loop/block_product.h"
#include "compiler/loop/grid.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/gpu_planner.h"
#include "compiler/schedule/tile_shape.h"

namespace kiln::compiler {
namespace {

// With fewer rows or columns than this, a separate reduction for each element is just as fast.
constexpr int64_t kMinSide = 4;
constexpr int64_t kFewThreads = 128;
constexpr int64_t kManyThreads = 256;
constexpr int64_t kMinDepthForManyThreads = 256;
constexpr int64_t kDeepestRing = 4;
// With a ring of this size, two blocks fit on a multiprocessor of sm_80 or sm_90.
constexpr int64_t kRingBytes = int64_t{80} * 1024;
constexpr int64_t kAttentionRingBytes = int64_t{48} * 1024;
// Blocks that run together cover this many rows of tiles, which keeps their operands in the L2
// cache.
constexpr int64_t kRowTilesTogether = 8;

// A rough model of a multiprocessor: three rates per cycle, and the cost of starting a block.
constexpr double kMultiplyAdds = 128;
constexpr double kTensorCoreBytes = 4096;
constexpr double kBytesFromCache = 32;
constexpr double kCyclesToStartABlock = 500;

class ProductTiler {
 public:
  ProductTiler(Planner& p, bool tf32)
      : p_(p),
        out_(p.kernel().stages.back().name()),
        instruction_(tf32 ? kTf32BlockInstruction : kBlockInstruction) {}

  std::optional<Declined> Run() {
    if (std::optional<Declined> declined = FindProducts()) return declined;
    if (!SortLoops()) return Declined{"its product has too few rows or columns for a tile"};
    if (between_.empty() && !p_.Whether("shared_memory", true))
      return Declined{"tuning has chosen to do without shared memory"};
    PackWeights();
    auto [height, width] = ChooseTile();
    const std::vector<int64_t> sides = PowersOfTwo(kMinBlockSide, kMaxBlockSide);
    height = p_.Decide("rows", height, sides);
    if (between_.empty()) width = p_.Decide("columns", width, sides);
    if (!between_.empty() && !ProveAtMost(ExtentOf(columns_), width))
      return Declined{"the rows of its attention are wider than a tile", true};
    const int64_t threads =
        p_.Decide("threads", ThreadsFor(height * width), {kFewThreads, kManyThreads});
    p_.Do(Primitive::kThreads, out_, {}, threads);

    p_.Reorder(out_, Concatenated({batch_, rows_, columns_}));
    const auto [row_tiles, rows] = p_.Split(out_, p_.Fuse(out_, rows_), height);
    const int64_t chunk = ChunkOf(p_, out_, columns_.back());
    const auto [column_tiles, columns] = p_.Split(out_, p_.Fuse(out_, columns_), width);
    const Names tiles = OrderTiles(row_tiles, column_tiles);
    p_.Reorder(out_, Concatenated({tiles, {rows, columns}}));
    blocks_ = tiles.back();

    std::optional<Declined> declined = MultiplyInBlock(products_.back());
    if (!declined && !between_.empty()) declined = KeepRowsInBlock(rows, threads / height);
    if (declined) return declined;
    const auto [chunks, lanes] = p_.Split(out_, columns, chunk);
    p_.Mark(Primitive::kVectorize, out_, {lanes});
    p_.Do(Primitive::kBind, out_, {p_.Fuse(out_, {rows, chunks}), "thread"});
    p_.Do(Primitive::kParallel, out_, {p_.Fuse(out_, Concatenated({batch_, tiles}))});
    return std::nullopt;
  }

 private:
  std::optional<Declined> FindProducts() {
    bool multiplies = false;
    for (const std::string& name : LocalStages(p_.kernel())) {
      multiplies |= !FactorsOf(p_.kernel().stage(name)).empty();
      if (HasBlockTypes(p_.kernel().stage(name))) products_.push_back(name);
    }
    if (!multiplies) return Declined{"it has no product"};
    if (products_.empty()) return Declined{"no tiled product takes its element types", true};
    for (const Factor& factor : FactorsOf(p_.kernel().stage(products_.back()))) {
      if (!p_.kernel().buffer(factor.load->name).is_argument()) between_ = factor.load->name;
      element_bytes_ = BytesOf(factor.load->type);
    }
    InlineAllBut(p_, {between_});
    const Names reducing = p_.LoopsOf(products_.back(), true);
    depth_ = p_.Estimate(products_.back(), reducing);
    if (reducing.empty()) return Declined{"its product has no depth"};
    if (between_.empty() ? LocalStages(p_.kernel()).size() != 1 : products_.size() != 2)
      return Declined{"it has other reductions beside its product", true};
    if (!IsTileable(p_, products_.back(), out_))
      return Declined{"the result of its product is not read element by element",
                      !p_.LoopsOf(products_.back()).empty()};
    return std::nullopt;
  }

  // Sorts the output's loops into batch, rows and columns, with the columns along the output's
  // memory where possible. Returns false if there are too few rows or columns for a tile.
  bool SortLoops() {
    p_.FollowLayout(out_);
    p_.SplitAtDivisions(out_, [&] { return OffsetsOf(p_, products_.back(), out_); });
    operands_ = OperandsOf(p_, products_.back(), out_);
    for (const std::string& loop : p_.LoopsOf(out_)) {
      const bool left = operands_[0].DependsOn(loop);
      (left == operands_[1].DependsOn(loop) ? batch_ : left ? rows_ : columns_).push_back(loop);
    }
    if (std::min(p_.Estimate(out_, rows_), p_.Estimate(out_, columns_)) < kMinSide) return false;
    const Stage& out = p_.kernel().stage(out_);
    if (between_.empty() ? out.PositionOf(rows_.back()) > out.PositionOf(columns_.back())
                         : operands_[1].buffer == between_) {
      std::swap(rows_, columns_);
      std::swap(operands_[0], operands_[1]);
    }
    return true;
  }

  // Tiles are copied in chunks along the depth or, except for bytes, across it. A weight whose
  // layout allows neither is packed.
  void PackWeights() {
    const std::string run = p_.LoopsOf(products_.back(), true).back();
    for (const int side : {0, 1}) {
      const Operand& operand = operands_[side];
      const std::string& across = (side == 0 ? rows_ : columns_).back();
      const bool in_chunks = HasUnitStride(operand.offset, run) ||
                             (element_bytes_ > 1 && HasUnitStride(operand.offset, across) &&
                              Mod(ExtentOf({across}), kGpuChunkBytes / element_bytes_) == 0);
      if (!in_chunks) PackWeight(p_, products_.back(), operand.buffer);
    }
  }

  Expr ExtentOf(const Names& loops) const {
    Expr product = 1;
    for (const std::string& loop : loops) product = product * p_.ExtentOf(out_, loop);
    return product;
  }

  bool OnTensorCores() const { return element_bytes_ < 4 || instruction_ == kTf32BlockInstruction; }

  double CyclesWith(int64_t height, int64_t width) const {
    const int64_t tiles = p_.Estimate(out_, batch_) * DivideUp(p_.Estimate(out_, rows_), height) *
                          DivideUp(p_.Estimate(out_, columns_), width);
    const double rate = OnTensorCores() ? kTensorCoreBytes / element_bytes_ : kMultiplyAdds;
    const double step = height * width / rate + (height + width) * element_bytes_ / kBytesFromCache;
    return DivideUp(tiles, p_.target().multiprocessors) * (depth_ * step + kCyclesToStartABlock);
  }

  std::pair<int64_t, int64_t> ChooseTile() const {
    if (!between_.empty()) {
      // The block holds two whole rows of scores for each row of its tile.
      const int64_t width = std::clamp<int64_t>(
          std::bit_ceil<uint64_t>(p_.Estimate(out_, columns_)), kMinBlockSide, kMaxBlockSide);
      const bool taller = depth_ <= kMaxBlockSide &&
                          CyclesWith(2 * kMinBlockSide, width) < CyclesWith(kMinBlockSide, width);
      return {kMinBlockSide * (taller ? 2 : 1), width};
    }
    std::pair<int64_t, int64_t> best;
    double least = std::numeric_limits<double>::infinity();
    for (int64_t height = kMinBlockSide; height <= kMaxBlockSide; height *= 2) {
      for (int64_t width = kMinBlockSide; width <= kMaxBlockSide; width *= 2) {
        if (CyclesWith(height, width) > least) continue;
        least = CyclesWith(height, width);
        best = {height, width};
      }
    }
    return best;
  }

  int64_t ThreadsFor(int64_t elements) const {
    if (OnTensorCores() || !between_.empty()) return kFewThreads;
    const bool large = elements >= 16 * kManyThreads;
    const bool deep = elements >= 4 * kManyThreads && depth_ >= kMinDepthForManyThreads;
    return large || deep ? kManyThreads : kFewThreads;
  }

  Names OrderTiles(const std::string& row_tiles, const std::string& column_tiles) {
    const Expr tiles = p_.ExtentOf(out_, row_tiles);
    const bool pays =
        Mod(tiles, kRowTilesTogether) == 0 && p_.Estimate(out_, {column_tiles}) > kRowTilesTogether;
    const int64_t count =
        p_.Decide("row_tiles", pays ? kRowTilesTogether : 1,
                  DivisorsOf(tiles.is_constant() ? tiles.value() : 1, 1, 2 * kRowTilesTogether));
    if (count == 1) return {row_tiles, column_tiles};
    const auto [groups, together] = p_.Split(out_, row_tiles, count);
    return {groups, column_tiles, together};
  }

  std::optional<Declined> MultiplyInBlock(const std::string& stage) {
    p_.Do(Primitive::kComputeAt, stage, {out_, blocks_});
    const Names reducing = p_.LoopsOf(stage, true);
    if (reducing.empty()) return Declined{"its product has no depth"};
    const std::string depth = p_.Fuse(stage, reducing);
    const std::optional<BlockProduct> product =
        BlockProductOf(instruction_, p_.kernel(), p_.kernel().stage(stage));
    if (!product) return Declined{"the operands of its product do not suit a tile", true};
    const int64_t room = between_.empty() ? kRingBytes : kAttentionRingBytes;
    const int64_t steps = DivideUp(p_.Estimate(stage, {depth}), product->step());
    const int64_t most = depth_ > 2 * kMaxBlockSide && !between_.empty() ? 2 : kDeepestRing;
    const int64_t ring =
        std::max<int64_t>(std::min({room / product->StepBytes(), steps + 1, most}), 2);
    p_.Do(Primitive::kPipeline, stage, {depth},
          p_.Decide("pipeline." + stage, ring, Between(2, kDeepestRing)));
    p_.Do(Primitive::kTensorize, stage, {instruction_});
    return std::nullopt;
  }

  // Schedules attention: the scores stay in shared memory, and one team reduces each row of them.
  std::optional<Declined> KeepRowsInBlock(const std::string& rows, int64_t team) {
    p_.Do(Primitive::kComputeAt, between_, {out_, blocks_});
    const Names reductions =
        Without(LocalStages(p_.kernel()), Concatenated({products_, {between_}}));
    for (const std::string& stage : reductions | std::views::reverse)
      p_.Do(Primitive::kComputeAt, stage, {between_, rows});
    if (std::optional<Declined> declined = MultiplyInBlock(products_[0])) return declined;
    p_.Do(Primitive::kBind, between_, {rows, "team"});
    for (const std::string& stage : reductions) ReduceOverTeam(p_, stage, team);
    MapOverTeam(p_, between_, Without(p_.LoopsOf(between_), {rows}), team);
    if (const std::optional<std::string> limit = LimitPassedOnGpu(p_.kernel()))
      return Declined{*limit, true};
    if (PlanGrid(p_.kernel()).scratch_bytes != 0)
      return Declined{"the rows of its attention do not fit in shared memory", true};
    return std::nullopt;
  }

  Planner& p_;
  std::string out_;
  std::string instruction_;
  Names products_;
  std::string between_;  // The stage that gives the last product an operand, or empty.
  std::vector<Operand> operands_;
  Names batch_;
  Names rows_;
  Names columns_;
  std::string blocks_;  // The innermost of the loops outside a tile.
  int64_t element_bytes_ = 0;
  int64_t depth_ = 0;
};

}  // namespace

std::optional<Declined> TileProducts(Planner& p, bool tf32) { return ProductTiler(p, tf32).Run(); }

}  // namespace kiln::compiler
