#include "compiler/schedule/tile_axes.h"

#include <algorithm>
#include <ranges>

#include "compiler/loop/dot_product.h"

namespace kiln::compiler {
namespace {

// Fills in the operands and the columns. The best columns are the innermost loop that indexes only
// one operand, and is long enough for half a vector.
std::optional<TileAxes> ChooseColumns(const Planner& p, const std::string& anchor,
                                      const std::string& out, const Operand& left,
                                      const Operand& right) {
  const Names loops = p.LoopsOf(out);
  const auto with_panel = [&](const Operand& panel, const Operand& other,
                              int64_t least) -> std::optional<TileAxes> {
    for (const std::string& loop : loops | std::views::reverse) {
      if (panel.DependsOn(loop) && !other.DependsOn(loop) && p.Estimate(out, {loop}) >= least)
        return TileAxes{.panel = panel, .broadcast = other, .columns = loop};
    }
    return std::nullopt;
  };
  const int64_t half_vector = p.LanesFor(anchor, kMaxElements) / 2;
  std::optional<TileAxes> axes = with_panel(right, left, half_vector);
  // One row times the rows of a matrix that cannot be packed is best done as dot products.
  const auto both_run_along = [&](const std::string& loop) {
    return HasUnitStride(left.offset, loop) && HasUnitStride(right.offset, loop) &&
           p.Estimate(anchor, {loop}) >= 2 * half_vector;
  };
  const auto reuses_right = [&](const std::string& loop) { return !right.DependsOn(loop); };
  if (axes && !right.is_weight && std::ranges::none_of(loops, reuses_right) &&
      std::ranges::any_of(p.LoopsOf(anchor, true), both_run_along))
    return std::nullopt;
  if (!axes && left.is_weight) axes = with_panel(left, right, half_vector);
  if (!axes && !HasUnitStride(left.offset, loops.back())) axes = with_panel(right, left, 2);
  if (axes) return axes;
  const auto sums_along_memory = [&](const std::string& loop) {
    return HasUnitStride(left.offset, loop) && p.Estimate(anchor, {loop}) >= 2 * half_vector;
  };
  // A window that slides along memory is contiguous along the result too, and needs no sum of
  // lanes.
  const bool slides = HasUnitStride(left.offset, loops.back()) &&
                      p.Estimate(out, {loops.back()}) >= 2 * half_vector;
  if (!slides && std::ranges::any_of(p.LoopsOf(anchor, true), sums_along_memory))
    return std::nullopt;
  return TileAxes{.panel = right, .broadcast = left, .columns = loops.back()};
}

}  // namespace

std::optional<TileAxes> ChooseTileAxes(const Planner& p, const std::string& anchor,
                                       const std::string& out) {
  const std::vector<Operand> operands = OperandsOf(p, anchor, out);
  std::optional<TileAxes> axes = ChooseColumns(p, anchor, out, operands.front(), operands.back());
  if (!axes) return std::nullopt;
  axes->has_own_panel = axes->panel.buffer != axes->broadcast.buffer;
  axes->rows = Without(p.LoopsOf(out), {axes->columns});
  const auto moves_panel = [&](const std::string& loop) { return axes->panel.DependsOn(loop); };
  if (operands.size() == 2) std::erase_if(axes->rows, moves_panel);
  // Without an operand to share along the row, only neighbours in the image gain from a tile.
  if (axes->broadcast.DependsOn(axes->columns) && !axes->rows.empty())
    axes->rows = {axes->rows.back()};
  axes->batch = Without(p.LoopsOf(out), Concatenated({axes->rows, {axes->columns}}));
  std::ranges::copy_if(axes->batch, std::back_inserter(axes->panel_batch), moves_panel);
  const Names loops = p.LoopsOf(out);
  for (auto loop = loops.rbegin();
       loop != loops.rend() && std::ranges::count(axes->rows, *loop) == 0; ++loop) {
    if (*loop != axes->columns) axes->among_columns.insert(axes->among_columns.begin(), *loop);
  }
  return axes;
}

std::optional<Names> PanelsOfSiblings(const Planner& p, const Names& anchors,
                                      const std::string& out, const TileAxes& axes) {
  const Names depth = p.LoopsOf(anchors[0], true);
  Names panels = {axes.panel.buffer};
  for (const std::string& anchor : anchors | std::views::drop(1)) {
    const std::optional<TileAxes> own = ChooseTileAxes(p, anchor, out);
    const Names own_depth = p.LoopsOf(anchor, true);
    if (!own || !own->panel.is_weight || !axes.panel.is_weight ||
        axes.broadcast.DependsOn(axes.columns) || own->broadcast.buffer != axes.broadcast.buffer ||
        own->columns != axes.columns || own->rows != axes.rows ||
        p.ExtentsOf(anchor, own_depth) != p.ExtentsOf(anchors[0], depth) ||
        std::ranges::count(panels, own->panel.buffer) > 0 ||
        p.kernel().buffer(own->panel.buffer).type != p.kernel().buffer(panels[0]).type)
      return std::nullopt;
    Substitution renamed;
    for (size_t i = 0; i < depth.size(); ++i) renamed[own_depth[i]] = Expr::Variable(depth[i]);
    if (Substitute(own->broadcast.offset, renamed) != axes.broadcast.offset) return std::nullopt;
    panels.push_back(own->panel.buffer);
  }
  return panels;
}

ContractionShape ShapeOfContraction(const Planner& p, const Names& anchors, const std::string& out,
                                    const TileAxes& axes) {
  const std::string& anchor = anchors[0];
  const Names reducing = p.LoopsOf(anchor, true);
  const Buffer& row_operand = p.kernel().buffer(axes.broadcast.buffer);
  const TensorType& result = p.kernel().buffer(out).type;
  const bool has_words = !reducing.empty() && HasUnitStride(axes.broadcast.offset, reducing.back());

  return {.batch = p.ExtentsOf(out, axes.batch),
          .rows = p.ExtentsOf(out, axes.rows),
          .columns = p.ExtentOf(out, axes.columns),
          .depth = p.ExtentsOf(anchor, reducing),
          .panel_batch = p.ExtentsOf(out, axes.panel_batch),
          .lanes = p.LanesFor(anchor, p.Estimate(out, {axes.columns})),
          .slides = axes.broadcast.DependsOn(axes.columns),
          .panel_is_weight = axes.panel.is_weight,
          .panels = std::ssize(anchors),
          .rows_are_local = !row_operand.is_argument(),

          .dot_width = has_words ? DotWidthOf(p.kernel().stage(anchor)) : 0,
          .multiplies_shorts = MultipliesShorts(p.kernel().stage(anchor)),
          .row_operand_bytes = row_operand.type.bytes(),
          .can_copy_rows = axes.has_own_panel && row_operand.is_read_only() && anchors.size() == 1,
          .result_bytes = result.bytes(),
          .result_is_contiguous =
              HasUnitStride(result.Offset(p.kernel().stage(out).index), axes.columns),
          .epilogue_cost = CostOf(p.kernel().stage(out))};
}

}  // namespace kiln::compiler
