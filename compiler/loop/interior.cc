#include "compiler/loop/interior.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <span>

#include "compiler/loop/factors.h"
#include "compiler/loop/transpose.h"

namespace kiln::compiler {
namespace {

// A constant divisor must span this many vectors, or too few of them would stay within one row.
constexpr int64_t kLeastVectorsInRow = 4;
// The extent of a bound that only asks for an index that is not negative.
constexpr int64_t kAnyDistance = std::numeric_limits<int32_t>::max();

bool UsesAnyOf(const Expr& expr, std::span<const Loop> loops) {
  return std::ranges::any_of(loops, [&](const Loop& loop) { return expr.Uses(loop.name); });
}

// Whether the stage is a small tile of sums over windows that slide along the lanes. One test then
// serves the whole tile, and leaves its loop free of branches.
bool SlidesAlongLanes(const Kernel& kernel, const Stage& stage) {
  const Loop& lanes = stage.loops.back();
  if (stage.host.empty() || !stage.reduces() || lanes.reduces ||
      std::ranges::count(kernel.stages, stage.name(), &Stage::host) > 0 ||
      !std::ranges::all_of(stage.loops, &Expr::is_constant, &Loop::extent))
    return false;
  bool slides = false;
  stage.Visit([&](const Scalar& scalar) {
    for (const Bound& bound : scalar->bounds) slides |= bound.index.Uses(lanes.name);
  });
  return slides;
}

class InteriorFinder {
 public:
  // `lanes` are the loops along which the stage loads or stores vectors.
  InteriorFinder(const Kernel& kernel, const Stage& stage, size_t level,
                 std::span<const Loop> lanes)
      : kernel_(kernel),
        stage_(stage),
        inner_(std::span(stage.loops).subspan(level)),
        lanes_(lanes),
        ranges_(kernel.RangesOf(stage)) {
    interior_.level = level;
    for (const Loop& loop : inner_) inner_ranges_.Declare(loop.name, loop.extent);
    for (const Pick& pick : stage.picks) from_data_.insert(pick.name);
    stage.Visit([&](const Scalar& scalar) {
      if (scalar->kind == ScalarNode::Kind::kLet) from_data_.insert(scalar->name);
    });
  }

  std::optional<Interior> Find(bool masks_are_cheap) && {
    StraightenAccess(stage_.assignments[0].buffer, stage_.index);
    EachCommonNode(stage_, [&](const ScalarNode& node) {
      if (node.kind == ScalarNode::Kind::kLoad) StraightenAccess(node.name, node.index);
      if (node.kind == ScalarNode::Kind::kIndex) Straighten(ranges_.Simplify(node.index[0]), true);
      for (const Bound& bound : node.bounds) Straighten(ranges_.Simplify(bound.index), true);
    });
    if (straightened_.empty() && masks_are_cheap) return std::nullopt;
    Stage& stage = interior_.stage = stage_;
    if (!straightened_.empty()) {
      stage.ChangeIndices(
          [&](const Expr& expr) { return Straighten(ranges_.Simplify(expr), false); });
      // A guard that no longer used the lanes would belong to a loop outside the test.
      stage.guards = stage_.guards;
    }

    for (const Bound& guard : stage.guards) Include(guard);
    const size_t tests_of_guards = interior_.test.size();
    for (const Assignment& assignment : stage.assignments)
      IncludeAccess(assignment.buffer, stage.index);
    EachCommonNode(stage, [&](const ScalarNode& node) {
      if (node.kind == ScalarNode::Kind::kLoad) IncludeAccess(node.name, node.index);
      for (const Bound& bound : node.bounds) Include(bound);
    });
    if (straightened_.empty() && interior_.test.size() == tests_of_guards) return std::nullopt;
    return std::move(interior_);
  }

 private:
  // Visits the nodes that most iterations need. A guard between two computed values, as in a
  // concatenation, has no usual side, so it is left out with all that is under it.
  static void EachCommonNode(const Stage& stage,
                             const std::function<void(const ScalarNode&)>& visit) {
    std::vector<const ScalarNode*> pending;
    for (const Pick& pick : stage.picks) pending.push_back(pick.value.get());
    for (const Assignment& assignment : stage.assignments)
      pending.push_back(assignment.value.get());
    for (std::set<const ScalarNode*> seen; !pending.empty();) {
      const ScalarNode* node = pending.back();
      pending.pop_back();
      const bool has_two_sides = node->kind == ScalarNode::Kind::kGuard &&
                                 node->operands[1]->kind != ScalarNode::Kind::kConstant;
      if (has_two_sides || !seen.insert(node).second) continue;
      visit(*node);
      for (const Scalar& operand : node->operands) pending.push_back(operand.get());
    }
  }

  // Returns the least and greatest values over the inner loops. Returns nothing if the value
  // depends on data, or if a division or a clamp mixes inner loops with anything else.
  std::optional<Interval> SpreadOf(const Expr& expr) const {
    const auto is_inner = [&](const std::string& name) { return inner_ranges_.Declares(name); };
    for (const Expr::Term& term : expr.terms()) {
      for (const auto& atom : term.factors) {
        std::set<std::string> names;
        Expr(Expr::Term{1, {atom}}).CollectVariables(names);
        if (std::ranges::any_of(names,
                                [&](const auto& name) { return from_data_.contains(name); }) ||
            std::ranges::any_of(names, is_inner) != std::ranges::all_of(names, is_inner))
          return std::nullopt;
      }
    }
    return inner_ranges_.Bounds(expr);
  }

  // Adds to the test what makes `bound` hold in all inner iterations, or only its lower end unless
  // `has_top`. Returns whether it could.
  bool Test(const Bound& bound, bool has_top = true) {
    const std::optional<Interval> spread = SpreadOf(bound.index);
    if (!spread || !SpreadOf(bound.extent) || UsesAnyOf(bound.extent, inner_)) return false;
    const auto add = [&](const Expr& end) {
      if (const Bound test{end, bound.extent}; std::ranges::count(interior_.test, test) == 0)
        interior_.test.push_back(test);
    };
    if (!ranges_.ProveAtMost(0, spread->low)) add(spread->low);
    if (has_top) add(spread->high);
    return true;
  }

  void Include(const Bound& given) {
    if (!UsesAnyOf(given.index, inner_) || std::ranges::count(interior_.holding, given) > 0) return;
    Bound bound{ranges_.Simplify(given.index), given.extent};
    if (ranges_.ProveWithin(bound.index, bound.extent)) return;
    for (const Expr::Atom* atom = bound.index.atom();
         atom != nullptr && atom->kind == Expr::Kind::kFloorDiv; atom = bound.index.atom())
      bound = Bound{atom->left, bound.extent * Max(atom->right, 1)};
    if (UsesAnyOf(bound.index, inner_) && Test(bound)) interior_.holding.push_back(given);
  }

  void IncludeAccess(const std::string& buffer, const Exprs& index) {
    for (size_t d = 0; d < index.size(); ++d)
      Include({index[d], kernel_.buffer(buffer).type.shape[d]});
  }

  // Indices whose divisions cancel in the offset are left alone.
  void StraightenAccess(const std::string& buffer, const Exprs& index) {
    if (std::ranges::none_of(index, [&](const Expr& expr) { return BendsAlongLanes(expr); }) ||
        !BendsAlongLanes(ranges_.Simplify(kernel_.buffer(buffer).type.Offset(index))))
      return;
    for (const Expr& expr : index) Straighten(ranges_.Simplify(expr), true);
  }

  bool BendsAlongLanes(const Expr& expr) const {
    return std::ranges::any_of(lanes_,
                               [&](const Loop& loop) { return !IsLinearIn(expr, loop.name); });
  }

  // Replaces the atoms that have been straightened. If `may_test`, it also straightens others.
  Expr Straighten(const Expr& expr, bool may_test) {
    if (!UsesAnyOf(expr, lanes_)) return expr;
    return MapAtoms(expr, [&](const Expr& factor) {
      const Expr::Atom& atom = *factor.atom();
      if (atom.kind == Expr::Kind::kVariable || !UsesAnyOf(factor, lanes_)) return factor;
      if (const auto found = straightened_.find(atom.text); found != straightened_.end())
        return found->second;
      const Expr left = Straighten(atom.left, may_test);
      const Expr right = Straighten(atom.right, may_test);
      std::optional<Expr> line;
      if (may_test) {
        line = atom.kind == Expr::Kind::kMin || atom.kind == Expr::Kind::kMax
                   ? Unclamped(atom.kind, left, right)
                   : WithinRow(atom.kind, left, right);
      }
      return line ? straightened_[atom.text] = *line : Combine(atom.kind, left, right);
    });
  }

  // The usual side of a clamp is the one that moves with the lanes, and that of a reflection is the
  // one that grows with them.
  std::optional<Expr> Unclamped(Expr::Kind kind, Expr usual, Expr other) {
    Expr stride;
    if (!IsLinearIn(other - usual, lanes_.back().name, &stride)) return std::nullopt;
    if (!UsesAnyOf(usual, lanes_) || (UsesAnyOf(other, lanes_) && ProveAtMost(1, stride)))
      std::swap(usual, other);
    if (!Test({kind == Expr::Kind::kMin ? other - usual : usual - other, kAnyDistance}, false))
      return std::nullopt;
    return usual;
  }

  // Within one row, a quotient stays the same and a remainder moves as its dividend does.
  std::optional<Expr> WithinRow(Expr::Kind kind, const Expr& dividend, const Expr& divisor) {
    const Expr steps =
        TermsWhere(dividend, [&](const Expr& term) { return UsesAnyOf(term, inner_); });
    const std::optional<Interval> spread = SpreadOf(steps);
    if (!spread || !spread->low.is_constant() || !spread->high.is_constant() ||
        ProveAtMost(divisor + 1, (spread->high - spread->low + 1) * kLeastVectorsInRow))
      return std::nullopt;
    const Expr remainder = Mod(dividend - steps, divisor) + steps;
    if (!Test({remainder, ProveAtMost(0, divisor) ? divisor : Max(divisor, 0)}))
      return std::nullopt;
    return kind == Expr::Kind::kMod ? remainder : FloorDiv(dividend - steps, divisor);
  }

  const Kernel& kernel_;
  const Stage& stage_;
  std::span<const Loop> inner_;
  std::span<const Loop> lanes_;
  Ranges ranges_;
  Ranges inner_ranges_;
  std::set<std::string> from_data_;
  std::map<std::string, Expr> straightened_;  // By the text of the atom.
  Interior interior_;
};

}  // namespace

std::optional<Interior> InteriorOf(const Kernel& kernel, const Stage& stage, bool masks_are_cheap) {
  if (stage.instruction == kTransposeInstruction)
    return InteriorFinder(kernel, stage, 0, stage.loops).Find(masks_are_cheap);
  if (stage.loops.empty() || stage.loops.back().mode != LoopMode::kVector ||
      !stage.instruction.empty())
    return std::nullopt;
  const bool slides = SlidesAlongLanes(kernel, stage);
  if (!slides && !FactorsOf(stage).empty() && !stage.loops.back().reduces) return std::nullopt;
  return InteriorFinder(kernel, stage, slides ? 0 : stage.loops.size() - 1,
                        std::span(stage.loops).last(1))
      .Find(masks_are_cheap);
}

}  // namespace kiln::compiler
