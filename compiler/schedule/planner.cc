#include "compiler/schedule/planner.h"

#include <algorithm>
#include <bit>

#include "protocol/bundle/kernel_abi.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kMinLanes = 4;

}  // namespace

Error AsFaultOfRules(const Error& error) {
  if (error.kind() != ErrorKind::kInvalidInput) return error;
  return Internal("the scheduling rules took a step that does not apply: ", error.what());
}

Names LocalStages(const Kernel& kernel) {
  Names names;
  for (const Stage& stage : kernel.stages) {
    if (kernel.BufferOf(stage).role == Buffer::Role::kLocal) names.push_back(stage.name());
  }
  return names;
}

Names RowLoops(const Planner& p, const std::string& out) {
  std::set<std::string> used;
  for (const Scalar& load : p.kernel().stage(out).Loads()) {
    if (p.kernel().buffer(load->name).role != Buffer::Role::kLocal ||
        !p.kernel().stage(load->name).reduces())
      continue;
    for (const Expr& expr : load->index) expr.CollectVariables(used);
  }
  Names rows = p.LoopsOf(out);
  std::erase_if(rows, [&](const std::string& loop) { return !used.contains(loop); });
  return rows;
}

bool HasUnitStride(const Expr& offset, const std::string& loop) {
  Expr stride;
  return IsLinearIn(offset, loop, &stride) && stride == 1;
}

Names Concatenated(std::initializer_list<Names> lists) {
  Names all;
  for (const Names& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Names Without(Names names, const Names& unwanted) {
  std::erase_if(names,
                [&](const std::string& name) { return std::ranges::count(unwanted, name) > 0; });
  return names;
}

void Planner::Do(Primitive primitive, const std::string& stage, Names names, const Expr& amount) {
  Apply(schedule_.emplace_back(primitive, stage, std::move(names), amount), kernel_);
}

std::pair<std::string, std::string> Planner::Split(const std::string& stage,
                                                   const std::string& loop, const Expr& factor) {
  std::pair parts{FreshName("v"), FreshName("v")};
  Do(Primitive::kSplit, stage, {loop, parts.first, parts.second}, factor);
  return parts;
}

std::string Planner::Fuse(const std::string& stage, const Names& loops) {
  std::string fused = loops.at(0);
  for (size_t i = 1; i < loops.size(); ++i) {
    const std::string outer = std::exchange(fused, FreshName("v"));
    Do(Primitive::kFuse, stage, {outer, loops[i], fused});
  }
  return fused;
}

void Planner::Reorder(const std::string& stage, Names order) {
  const Stage& nest = kernel_.stage(stage);
  std::erase_if(order, [&](const std::string& loop) { return !nest.HasLoop(loop); });
  if (!std::ranges::is_sorted(order, {},
                              [&](const std::string& loop) { return nest.PositionOf(loop); })) {
    Do(Primitive::kReorder, stage, order);
  }
}

void Planner::Mark(Primitive mode, const std::string& stage, const Names& loops) {
  for (const std::string& loop : loops) {
    if (kernel_.stage(stage).HasLoop(loop)) Do(mode, stage, {loop});
  }
}

std::string Planner::AddStage(Primitive primitive, const std::string& stage, Names names) {
  names.push_back(FreshName("c"));
  Do(primitive, stage, names);
  return names.back();
}

Names Planner::LoopsOf(const std::string& stage, bool reducing) const {
  Names names;
  for (const Loop& loop : kernel_.stage(stage).loops) {
    if (loop.reduces == reducing) names.push_back(loop.name);
  }
  return names;
}

Expr Planner::ExtentOf(const std::string& stage, const std::string& loop) const {
  const Stage& nest = kernel_.stage(stage);
  return nest.loops[nest.PositionOf(loop)].extent;
}

Exprs Planner::ExtentsOf(const std::string& stage, const Names& loops) const {
  Exprs extents;
  for (const std::string& loop : loops) extents.push_back(ExtentOf(stage, loop));
  return extents;
}

int64_t Planner::Estimate(const std::string& stage, const Names& loops) const {
  return EstimateOf(ExtentsOf(stage, loops));
}

int64_t Planner::LanesFor(const std::string& stage, int64_t extent) const {
  int widest = 4;
  const auto widen = [&](const Scalar& scalar) {
    widest = std::max(widest, BytesOf(scalar->type));
  };
  for (const Assignment& each : kernel_.stage(stage).assignments) widen(each.value);
  kernel_.stage(stage).Visit([&](const Scalar& scalar) {
    if (IsFloat(scalar->type)) widen(scalar);
  });
  const int64_t lanes = std::min<int64_t>(target_.vector_bytes / widest,
                                          static_cast<int64_t>(std::bit_ceil<uint64_t>(extent)));
  return lanes > kMinLanes && Whether("half_vectors", false) ? lanes / 2 : lanes;
}

Exprs Planner::AddressesOf(const std::string& stage) const {
  const Stage& nest = kernel_.stage(stage);
  Exprs addresses;
  for (const Assignment& each : nest.assignments)
    addresses.push_back(kernel_.buffer(each.buffer).type.Offset(nest.index));
  nest.Visit([&](const Scalar& scalar) {
    if (scalar->kind == ScalarNode::Kind::kLoad)
      addresses.push_back(kernel_.buffer(scalar->name).type.Offset(scalar->index));
    if (scalar->kind == ScalarNode::Kind::kIndex) addresses.push_back(scalar->index[0]);
    for (const Bound& bound : scalar->bounds) addresses.push_back(bound.index);
  });
  return kernel_.RangesOf(nest).Simplify(addresses);
}

void Planner::FollowLayout(const std::string& stage) {
  Names order;
  for (const int axis : kernel_.buffer(stage).type.AxisOrder())
    order.push_back(kernel_.stage(stage).index[axis].ToString());
  Reorder(stage, order);
}

bool Planner::SplitOneDivision(const std::string& stage, const Expr& address) {
  std::vector<const Expr::Atom*> atoms;
  for (const Expr::Term& term : address.terms()) {
    for (const auto& factor : term.factors) atoms.push_back(factor.get());
  }
  for (const Expr::Atom* each : atoms) {
    const Expr::Atom& atom = *each;
    if (atom.kind != Expr::Kind::kFloorDiv && atom.kind != Expr::Kind::kMod) continue;
    for (const Loop& loop : kernel_.stage(stage).loops) {
      Expr stride;
      if (!IsLinearIn(atom.left, loop.name, &stride) || !stride.is_constant() || stride.value() < 1)
        continue;
      const Expr factor = FloorDiv(atom.right, stride);
      if (!ProveAtMost(factor, 1) && Mod(atom.right, stride) == 0 &&
          Mod(loop.extent, factor) == 0 && loop.extent != factor) {
        Split(stage, std::string(loop.name), factor);
        return true;
      }
    }
    if (SplitOneDivision(stage, atom.left)) return true;
  }
  return false;
}

void Planner::SplitAtDivisions(const std::string& stage, const std::function<Exprs()>& addresses) {
  while (std::ranges::any_of(
      addresses(), [&](const Expr& address) { return SplitOneDivision(stage, address); })) {
  }
}

Names Planner::Collapse(const std::string& stage, const Names& loops) {
  Names left;
  for (const std::string& inner : loops) {
    const auto runs_on = [&](const Expr& address) {
      Expr outer_stride;
      Expr inner_stride;
      return IsLinearIn(address, left.back(), &outer_stride) &&
             IsLinearIn(address, inner, &inner_stride) &&
             outer_stride == inner_stride * ExtentOf(stage, inner);
    };
    if (!left.empty() && std::ranges::all_of(AddressesOf(stage), runs_on)) {
      left.back() = Fuse(stage, {left.back(), inner});
    } else {
      left.push_back(inner);
    }
  }
  return left;
}

void Planner::Parallelize(const std::string& stage, const Names& loops) {
  if (!kernel_.stage(stage).host.empty()) return;
  double work = 0;
  for (const WorkTerm& term : InstructionsOf(kernel_)) {
    auto instructions = static_cast<double>(term.count);
    for (const Expr& extent : term.factors) instructions *= static_cast<double>(EstimateOf(extent));
    work += instructions;
  }
  // With open dimensions, the runtime works out for each launch how many threads it can use.
  const bool shares = work >= 2 * protocol::kInstructionsPerThread || !kernel_.symbols.empty();
  const int64_t count =
      Decide("parallel_loops", shares ? std::ssize(loops) : 0, Between(0, std::ssize(loops)));
  if (count > 0)
    Do(Primitive::kParallel, stage, {Fuse(stage, {loops.begin(), loops.begin() + count})});
}

}  // namespace kiln::compiler
