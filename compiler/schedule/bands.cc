#include "compiler/schedule/bands.h"

#include <algorithm>

#include "compiler/loop/factors.h"

namespace kiln::compiler {
namespace {

// A shorter band would waste too much of its last tile, and a longer one would leave too few tasks.
constexpr int64_t kLeastRowsInBand = 24;
constexpr int64_t kMostRowsInBand = 128;

// Returns whether the products sum along one axis of their rows, each of which they read at one
// place in their loops, and whether nothing else reads any.
bool ReadsRowsOnce(const Planner& p, const Names& anchors, const TileAxes& axes) {
  const std::string& rows = axes.broadcast.buffer;
  const Names depth = p.LoopsOf(anchors[0], true);
  const auto is_other_reader = [&](const Stage& stage) {
    return std::ranges::count(anchors, stage.name()) == 0 &&
           std::ranges::count(stage.Loads(), rows, &ScalarNode::name) > 0;
  };
  const auto moves = [&](const std::string& loop) { return axes.broadcast.DependsOn(loop); };
  if (!axes.panel.is_weight || !axes.batch.empty() || axes.rows.empty() || depth.size() != 1 ||
      !std::ranges::all_of(axes.rows, moves) ||
      std::ranges::any_of(p.kernel().stages, is_other_reader))
    return false;
  return std::ranges::any_of(FactorsOf(p.kernel().stage(anchors[0])), [&](const Factor& factor) {
    return factor.load->name == rows && factor.load->type == ElementType::kFloat32 &&
           factor.bounds.empty() &&
           std::ranges::count(factor.load->index, Expr::Variable(depth[0])) == 1;
  });
}

void MoveOuterRowsToBatch(TileAxes& axes) {
  axes.batch.insert(axes.batch.end(), axes.rows.begin(), axes.rows.end() - 1);
  axes.rows.erase(axes.rows.begin(), axes.rows.end() - 1);
}

}  // namespace

std::optional<Declined> DivideIntoBands(Planner& p, const Names& anchors, const std::string& out,
                                        TileAxes& axes) {
  const bool is_nested = !p.kernel().stage(out).host.empty();
  if (is_nested && axes.rows.size() > 1) MoveOuterRowsToBatch(axes);
  if (axes.has_own_panel && !p.kernel().buffer(axes.panel.buffer).is_argument())
    return Declined{"it is the panel of a product"};
  if (p.kernel().buffer(axes.broadcast.buffer).is_argument()) return std::nullopt;
  // The tiles of a window are within one row of the image already.
  if (axes.broadcast.DependsOn(axes.columns)) {
    if (axes.among_columns.empty() && !axes.rows.empty() && axes.batch.empty() == is_nested)
      return std::nullopt;
    return Declined{"its window has no rows to slide over"};
  }
  if (!ReadsRowsOnce(p, anchors, axes))
    return Declined{"its product does not read each row of it just once"};
  if (is_nested) return std::nullopt;
  MoveOuterRowsToBatch(axes);
  const Expr rows = p.ExtentOf(out, axes.rows[0]);
  const std::vector<int64_t> heights =
      DivisorsOf(rows.is_constant() ? rows.value() : 1, kLeastRowsInBand, kMostRowsInBand);
  if (heights.empty()) return Declined{"its rows do not divide into bands"};
  const int64_t height = p.Decide(
      "band_rows", rows == heights.back() ? heights.back() : heights[heights.size() / 2], heights);
  if (rows != height) {
    const auto [bands, within] = p.Split(out, axes.rows[0], height);
    axes.batch.push_back(bands);
    axes.rows = {within};
  }
  if (axes.batch.empty()) return Declined{"it has too few rows for bands"};
  return std::nullopt;
}

}  // namespace kiln::compiler
