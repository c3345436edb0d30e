#include "compiler/schedule/tile_contraction.h"

#include <algorithm>
#include <tuple>

#include "compiler/loop/dot_product.h"
#include "compiler/loop/transpose.h"
#include "compiler/schedule/bands.h"
#include "compiler/schedule/primitives.h"
#include "compiler/schedule/tile_axes.h"
#include "compiler/schedule/tile_plan.h"

namespace kiln::compiler {
namespace {

// What has been decided for the contractions of one stage.
struct Tiling {
  const std::string& out;
  const TileAxes& axes;  // Those of the first contraction. The others differ only in their panels.
  const ContractionShape& shape;
  const TilePlan& plan;
};

// One contraction: its anchor, its panel, the stage that multiplies, and the reducing loops that
// have been split off for the elements of a word, the words of the instruction "tiles" and the
// depth blocks. A name is empty where the plan has no such loop.
struct Products {
  std::string anchor;
  std::string panel;
  std::string stage;
  std::string dot;
  std::string words;
  std::string blocks;
};

// The loops of the output stage once it is tiled.
struct TileLoops {
  Names outside;          // The loops around a tile, outermost first.
  Names inside;           // A tile's loops: its rows if it has any, its vectors and its lanes.
  std::string row_tiles;  // Empty if there are no rows.
  std::string column_tiles;
  std::string panels;  // The same as `column_tiles`, unless a panel is several tiles wide.
  std::string parts;  // The tasks that share a panel and a chunk of rows, or empty if there is one.
};

// Returns the reducing loops of the products, without those that an instruction replaces.
Names StepsOf(const Planner& p, const Products& products) {
  return Without(p.LoopsOf(products.stage, true), {products.words, products.dot});
}

Products SplitDepth(Planner& p, const TilePlan& plan, const std::string& anchor,
                    const std::string& panel) {
  Products products{anchor, panel, anchor};
  const auto split_innermost = [&](int64_t factor) {
    return p.Split(anchor, StepsOf(p, products).back(), factor);
  };
  if (plan.dot_width > 0) products.dot = split_innermost(plan.dot_width).second;
  if (plan.tile_words > 0) products.words = split_innermost(plan.tile_words).second;
  if (plan.is_blocked()) {
    products.blocks = split_innermost(plan.depth_block).first;
    products.stage = p.AddStage(Primitive::kFactor, anchor, {products.blocks});
  }
  return products;
}

TileLoops SplitResult(Planner& p, const Tiling& tiling) {
  const auto& [out, axes, shape, plan] = tiling;
  TileLoops loops;
  p.Reorder(out, Concatenated({axes.batch, axes.rows, {axes.columns}}));
  if (!axes.rows.empty())
    std::tie(loops.row_tiles, loops.inside.emplace_back()) =
        p.Split(out, p.Fuse(out, axes.rows), plan.tile.rows);
  const auto [column_tiles, within] = p.Split(out, axes.columns, plan.tile.vectors * shape.lanes);
  const auto [vectors, lanes] = p.Split(out, within, shape.lanes);
  loops.inside.insert(loops.inside.end(), {vectors, lanes});
  loops.panels = loops.column_tiles = column_tiles;

  std::string chunks;
  if (plan.row_chunk > 0)
    std::tie(chunks, loops.row_tiles) = p.Split(out, loops.row_tiles, plan.row_chunk);
  if (plan.panel_tiles > 1)
    std::tie(loops.panels, loops.column_tiles) = p.Split(out, column_tiles, plan.panel_tiles);
  if (plan.task_tiles > 0)
    std::tie(loops.parts, loops.row_tiles) = p.Split(out, loops.row_tiles, plan.task_tiles);
  const std::string in_panel = plan.panel_tiles > 1 ? loops.column_tiles : "";
  const Names outer = Without(axes.batch, axes.among_columns);
  loops.outside = Without(
      plan.rows_outside && !axes.rows.empty()
          ? Concatenated({outer, {loops.row_tiles}, axes.among_columns, {loops.panels, in_panel}})
          : Concatenated(
                {axes.batch, {chunks, loops.panels, loops.parts, loops.row_tiles, in_panel}}),
      {""});
  p.Reorder(out, Concatenated({loops.outside, loops.inside}));
  return loops;
}

// The anchor holds the sums of the tiles of one panel, and adds each block's products to them.
void NestBlocks(Planner& p, const Tiling& tiling, const Products& products,
                const TileLoops& loops) {
  const std::string& anchor = products.anchor;
  Names tiles = {loops.row_tiles};
  if (tiling.plan.panel_tiles > 1) tiles.push_back(loops.column_tiles);
  p.Do(Primitive::kComputeAt, anchor,
       {tiling.out, loops.parts.empty() ? loops.panels : loops.parts});
  p.Do(Primitive::kTrim, anchor, {loops.row_tiles});
  p.Reorder(anchor, Concatenated({{products.blocks}, tiles, loops.inside}));
  p.Do(Primitive::kComputeAt, products.stage, {anchor, tiles.back()});
  p.Mark(Primitive::kUnroll, anchor, {loops.inside.begin(), loops.inside.end() - 1});
  p.Mark(Primitive::kVectorize, anchor, {loops.inside.back()});
}

// Returns the loops of a tile whose iterations have registers of their own.
Names RegisterLoops(const TilePlan& plan, const Names& inside) {
  return {inside.begin() + (plan.tile_words > 0 ? 1 : 0), inside.end() - 1};
}

// Unrolls and vectorises a tile. Returns the stage that multiplies from then on.
std::string KeepTileInRegisters(Planner& p, const TilePlan& plan, const Products& products,
                                const Names& inside) {
  const Names steps = StepsOf(p, products);
  // The packing follows this order, and so has the elements of a word side by side.
  p.Reorder(products.stage, Concatenated({steps, {products.words}, inside, {products.dot}}));
  p.Mark(Primitive::kUnroll, products.stage,
         Concatenated({RegisterLoops(plan, inside), {products.dot}}));
  p.Mark(Primitive::kVectorize, products.stage, {inside.back()});
  p.Mark(Primitive::kUnroll, products.anchor, {steps.end() - plan.unrolled_taps, steps.end()});
  return plan.epilogue == Epilogue::kUnrolled || plan.is_blocked()
             ? products.stage
             : p.AddStage(Primitive::kCacheWrite, products.anchor);
}

void ScheduleEpilogue(Planner& p, const Tiling& tiling, const Names& inside) {
  const Epilogue epilogue = tiling.plan.epilogue;
  const Names registers = RegisterLoops(tiling.plan, inside);
  if (epilogue == Epilogue::kUnrolled) p.Mark(Primitive::kUnroll, tiling.out, registers);
  if (epilogue == Epilogue::kVectorsUnrolled)
    p.Mark(Primitive::kUnroll, tiling.out, {registers.back()});
  p.Mark(Primitive::kVectorize, tiling.out,
         {epilogue == Epilogue::kInterleaved ? p.Fuse(tiling.out, {registers.back(), inside.back()})
                                             : inside.back()});
}

// Has the producer of the rows compute one band at a time, just before the band's tiles.
void NestProducer(Planner& p, const Tiling& tiling, const Products& products,
                  const TileLoops& loops) {
  const std::string& producer = tiling.axes.broadcast.buffer;
  const Stage& out = p.kernel().stage(tiling.out);
  const Names band =
      out.host.empty() ? Names{tiling.out, tiling.axes.batch.back()} : Names{out.host, out.at};
  // The band is laid out in the order of its reader's loops.
  const Names steps = StepsOf(p, products);
  p.Reorder(products.stage, Concatenated({{loops.inside[0]}, steps}));
  p.Do(Primitive::kComputeAt, producer, band);
  p.Reorder(products.stage, Concatenated({steps, {loops.inside[0]}}));
  const Names own = p.LoopsOf(producer);
  p.Fuse(producer, {own.begin(), own.end() - 1});
}

// Gathers what a tile reads of its rows into a buffer of the stage `host`.
void CopyRows(Planner& p, const Tiling& tiling, const Products& products, const TileLoops& loops,
              const std::string& host) {
  const Names steps = StepsOf(p, products);
  // The copy is laid out in the order of its reader's loops.
  p.Reorder(products.stage, Concatenated({{loops.inside[0]}, steps}));
  const std::string copy =
      p.AddStage(Primitive::kCacheRead, products.stage, {tiling.axes.broadcast.buffer});
  p.Do(Primitive::kComputeAt, copy, {host, loops.row_tiles});
  p.Reorder(products.stage, Concatenated({steps, {loops.inside[0]}}));
  if (const Names own = p.LoopsOf(copy); !own.empty()) {
    const int64_t lanes = p.LanesFor(copy, p.Estimate(copy, {own.back()}));
    p.Mark(Primitive::kVectorize, copy, {p.Split(copy, own.back(), lanes).second});
  }
}

// Where the source of a panel's copy is contiguous along another loop than the lanes, as the keys
// of attention are, this reads it in square tiles and transposes them in registers.
void TransposePanel(Planner& p, const std::string& copy, const std::string& lanes) {
  const Stage& stage = p.kernel().stage(copy);
  if (!stage.HasLoop(lanes)) return;
  const Scalar source = stage.assignments[0].value;
  const Expr offset = p.kernel().OffsetOf(stage, *source);
  const Expr side = p.ExtentOf(copy, lanes);
  const Names others = Without(p.LoopsOf(copy), {lanes});
  const auto along = std::ranges::find_if(
      others, [&](const std::string& loop) { return HasUnitStride(offset, loop); });
  if (along == others.end() || 2 * p.Estimate(copy, {*along}) < side.value() ||
      !p.Whether("transpose_panel", true))
    return;
  const auto [tiles, within] = p.Split(copy, *along, side);
  p.Reorder(copy, Concatenated({Without(others, {*along}), {tiles, within, lanes}}));
  const std::string square = p.AddStage(Primitive::kCacheRead, copy, {source->name});
  p.Do(Primitive::kComputeAt, square, {copy, tiles});
  if (CanTranspose(p.kernel(), p.kernel().stage(square)))
    p.Do(Primitive::kTensorize, square, {std::string(kTransposeInstruction)});
}

enum class PanelSource : uint8_t { kInPlace, kPacked, kCopied };

// Packs the panel if it is a weight, or else copies it where that pays.
PanelSource SupplyPanel(Planner& p, const Tiling& tiling, const Products& products,
                        const TileLoops& loops) {
  if (!tiling.axes.has_own_panel) return PanelSource::kInPlace;
  const std::string& panel = products.panel;
  const std::string& lanes = loops.inside.back();
  const Stage& stage = p.kernel().stage(products.stage);
  const std::vector<Scalar> loads = stage.Loads();
  const Scalar& load = *std::ranges::find(loads, panel, &ScalarNode::name);
  if (CanPack(p.kernel(), stage, *load)) {
    p.Do(Primitive::kPack, p.AddStage(Primitive::kCacheRead, products.stage, {panel}));
    return PanelSource::kPacked;
  }
  const bool is_contiguous = HasUnitStride(p.kernel().OffsetOf(stage, *load), lanes);
  if (!ShouldCopyPanel(tiling.shape, tiling.plan, is_contiguous, p.decisions()))
    return PanelSource::kInPlace;
  const std::string copy = p.AddStage(Primitive::kCacheRead, products.stage, {panel});
  p.Do(Primitive::kComputeAt, copy, {tiling.out, loops.panels});
  if (tiling.plan.panel_tiles > 1 && p.kernel().stage(copy).HasLoop(loops.column_tiles))
    p.Do(Primitive::kTrim, copy, {loops.column_tiles});
  const Names inner =
      is_contiguous ? Names{loops.column_tiles, loops.inside.end()[-2], lanes} : Names{lanes};
  p.Reorder(copy, Concatenated({Without(p.LoopsOf(copy), inner), inner}));
  if (!is_contiguous) TransposePanel(p, copy, lanes);
  p.Mark(Primitive::kVectorize, copy, {lanes});
  return PanelSource::kCopied;
}

void ScheduleInnerLoop(Planner& p, const Tiling& tiling, const Products& products,
                       const TileLoops& loops, PanelSource source) {
  using Prefetch = InnerLoopPlan::Prefetch;
  const Names steps = p.Collapse(products.stage, StepsOf(p, products));
  if (steps.empty()) return;
  std::string step = steps.back();
  const InnerLoopPlan inner =
      PlanInnerLoop(tiling.shape, tiling.plan, p.ExtentOf(products.stage, step),
                    source == PanelSource::kPacked, p.decisions());
  if (inner.unrolled_steps > 1) {
    const auto [outer, unrolled] = p.Split(products.stage, step, inner.unrolled_steps);
    p.Mark(Primitive::kUnroll, products.stage, {unrolled});
    step = outer;
  }
  const auto prefetch = [&](const std::string& buffer, const std::string& next) {
    p.Do(Primitive::kPrefetch, products.stage, {buffer, next, step});
  };
  const TileAxes& axes = tiling.axes;
  if (inner.prefetch_panel == Prefetch::kNextBlock) prefetch(products.panel, products.blocks);
  if (inner.prefetch_panel == Prefetch::kNextPanel) prefetch(products.panel, loops.panels);
  if (inner.prefetch_panel == Prefetch::kNextBatch)
    prefetch(products.panel, axes.panel_batch.back());
  if (inner.prefetch_rows) prefetch(axes.broadcast.buffer, loops.row_tiles);
  const std::string instruction(tiling.plan.tile_words > 0 ? kTileInstruction : kDotInstruction);
  if (CanUse(instruction, p.kernel(), p.kernel().stage(products.stage)))
    p.Do(Primitive::kTensorize, products.stage, {instruction});
}

// Has each tile prefetch what it will need from memory. A window takes the next row of its image. A
// product takes the lines of its epilogue, which arrive while it sums.
void FetchOperands(Planner& p, const Tiling& tiling, const Products& products,
                   const TileLoops& loops) {
  const std::string& at = loops.outside.back();
  const Stage& out = p.kernel().stage(tiling.out);
  Names buffers;
  for (const Assignment& each : out.assignments) buffers.push_back(each.buffer);
  for (const Scalar& load : out.Loads()) {
    const Buffer& buffer = p.kernel().buffer(load->name);
    if (buffer.role == Buffer::Role::kInput && load->index == out.index &&
        buffer.type.layout == p.kernel().BufferOf(out).type.layout &&
        std::ranges::count(buffers, buffer.name) == 0)
      buffers.push_back(buffer.name);
  }
  const std::string ahead = tiling.shape.slides ? tiling.axes.batch.back() : "";
  if (tiling.shape.slides && !tiling.shape.rows_are_local)
    p.Do(Primitive::kFetch, products.stage, {tiling.axes.broadcast.buffer, at, ahead});
  for (const std::string& buffer : buffers)
    p.Do(Primitive::kFetch, tiling.out, Without({buffer, at, ahead}, {""}));
}

// Returns the loops up to and including `last`, or all of them if it is not there.
Names UpTo(Names loops, const std::string& last) {
  if (const auto found = std::ranges::find(loops, last); found != loops.end())
    loops.erase(found + 1, loops.end());
  return loops;
}

void ApplyTiling(Planner& p, const Tiling& tiling, std::vector<Products> all) {
  const TilePlan& plan = tiling.plan;
  const TileLoops loops = SplitResult(p, tiling);
  // This stage has the loop over the tiles of rows that the products run in.
  const auto host_of = [&](const Products& products) {
    return plan.is_blocked() ? products.anchor : tiling.out;
  };
  for (Products& products : all) {
    if (plan.is_blocked()) {
      NestBlocks(p, tiling, products, loops);
    } else {
      p.Do(Primitive::kComputeAt, products.anchor, {tiling.out, loops.outside.back()});
    }
    if (plan.is_blocked() || &products == all.data()) {
      for (const int64_t rows : plan.tails)
        p.Do(Primitive::kTail, host_of(products), {loops.inside[0]}, rows);
    }
    products.stage = KeepTileInRegisters(p, plan, products, loops.inside);
  }
  ScheduleEpilogue(p, tiling, loops.inside);
  if (tiling.shape.rows_are_local && !tiling.shape.slides) NestProducer(p, tiling, all[0], loops);
  PanelSource source = PanelSource::kInPlace;
  for (const Products& products : all) {
    if (plan.copy_rows) CopyRows(p, tiling, products, loops, host_of(products));
    source = std::max(source, SupplyPanel(p, tiling, products, loops));
    p.Reorder(products.stage, Concatenated({{products.dot}, loops.inside}));
    if (!tiling.shape.slides) ScheduleInnerLoop(p, tiling, products, loops, source);
  }

  if (plan.fetches) FetchOperands(p, tiling, all[0], loops);
  // The iterations that share a copy, a band or the sums of blocks must be in one task.
  Names parallel = loops.outside;
  if (plan.is_blocked())
    parallel = UpTo(parallel, loops.parts.empty() ? loops.panels : loops.parts);
  if (source == PanelSource::kCopied) parallel = UpTo(parallel, loops.panels);
  if (plan.whole_rows)
    parallel = UpTo(parallel, plan.panel_tiles > 1 ? loops.panels : loops.row_tiles);
  if (plan.copy_rows) parallel = UpTo(parallel, loops.row_tiles);
  if (!tiling.shape.rows_are_local) return p.Parallelize(tiling.out, parallel);
  if (p.kernel().stage(tiling.out).host.empty())
    p.Do(Primitive::kParallel, tiling.out, {p.Fuse(tiling.out, tiling.axes.batch)});
}

}  // namespace

std::optional<Declined> TileContraction(Planner& p, const Names& anchors, const std::string& out) {
  const auto is_tileable = [&](const std::string& anchor) { return IsTileable(p, anchor, out); };
  if (!std::ranges::all_of(anchors, is_tileable))
    return Declined{"it is no product or window whose result is read element by element"};
  for (const std::string& anchor : anchors) {
    const auto offsets = [&] { return OffsetsOf(p, anchor, out); };
    p.SplitAtDivisions(out, offsets);
    p.SplitAtDivisions(anchor, offsets);
  }
  std::optional<TileAxes> axes = ChooseTileAxes(p, anchors[0], out);
  if (!axes) return Declined{"its sum suits vectors better than any axis of its result"};
  const std::optional<Names> panels = PanelsOfSiblings(p, anchors, out, *axes);
  if (!panels) return Declined{"its products do not multiply the same rows by like weights"};
  if (std::optional<Declined> declined = DivideIntoBands(p, anchors, out, *axes)) return declined;
  const ContractionShape shape = ShapeOfContraction(p, anchors, out, *axes);
  const TilePlan plan = PlanTiles(shape, p.target(), p.decisions());
  // A dot instruction changes the type of the buffer that it reads, which siblings share.
  if ((plan.dot_width > 0 && anchors.size() > 1) ||
      (plan.tile_words > 0 && !p.kernel().stage(out).host.empty()))
    return Declined{"its instruction for narrow types needs a kernel to itself"};
  std::vector<Products> all;
  for (size_t i = 0; i < anchors.size(); ++i)
    all.push_back(SplitDepth(p, plan, anchors[i], (*panels)[i]));
  ApplyTiling(p, {out, *axes, shape, plan}, std::move(all));
  if (!shape.rows_are_local || !shape.slides) return std::nullopt;
  if (!CanSlide(p.kernel(), p.kernel().stage(axes->broadcast.buffer)))
    return Declined{"its window does not slide from one task to the next"};
  p.Do(Primitive::kSlide, axes->broadcast.buffer);
  return std::nullopt;
}

}  // namespace kiln::compiler
