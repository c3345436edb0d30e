#include "compiler/loop/kernel.h"

#include <algorithm>
#include <utility>

namespace kiln::compiler {

bool Stage::Writes(const std::string& buffer) const {
  return std::ranges::count(assignments, buffer, &Assignment::buffer) > 0;
}

bool Stage::HasLoop(const std::string& loop) const {
  return std::ranges::count(loops, loop, &Loop::name) > 0;
}

size_t Stage::PositionOf(const std::string& loop) const {
  Require(HasLoop(loop), "the stage ", name(), " has no loop ", loop);
  return std::ranges::find(loops, loop, &Loop::name) - loops.begin();
}

void Stage::Visit(const std::function<void(const Scalar&)>& visit) const {
  std::vector<Scalar> roots;
  for (const Pick& pick : picks) roots.push_back(pick.value);
  for (const Assignment& assignment : assignments)
    roots.insert(roots.end(), {assignment.initial, assignment.value});
  VisitScalars(roots, visit);
}

std::vector<Scalar> Stage::Loads() const {
  std::vector<Scalar> loads;
  Visit([&](const Scalar& scalar) {
    if (scalar->kind == ScalarNode::Kind::kLoad) loads.push_back(scalar);
  });
  return loads;
}

void Stage::Rewrite(ScalarRewriter rewriter) {
  for (Pick& pick : picks) pick.value = rewriter(pick.value);
  for (Assignment& assignment : assignments) {
    assignment.value = rewriter(assignment.value);
    assignment.initial = rewriter(assignment.initial);
  }
}

void Stage::ChangeIndices(const std::function<Expr(const Expr&)>& change) {
  for (Expr& expr : index) expr = change(expr);
  for (Bound& guard : guards) guard.index = change(guard.index);
  for (Prefetch& prefetch : prefetches) prefetch.offset = change(prefetch.offset);
  Rewrite(IndexRewriter(change));
}

const Buffer& Kernel::buffer(const std::string& name) const {
  const auto found = std::ranges::find(buffers, name, &Buffer::name);
  Require(found != buffers.end(), "there is no buffer ", name);
  return *found;
}

Buffer& Kernel::buffer(const std::string& name) {
  return const_cast<Buffer&>(std::as_const(*this).buffer(name));
}

size_t Kernel::PositionOf(const std::string& stage) const {
  const auto found = std::ranges::find(stages, stage, &Stage::name);
  Require(found != stages.end(), "there is no stage ", stage);
  return found - stages.begin();
}

std::vector<Loop> Kernel::LoopsAround(const Stage& stage) const {
  if (stage.host.empty()) return {};
  const Stage& host = this->stage(stage.host);
  std::vector<Loop> loops = ScopeOf(host);
  loops.resize(loops.size() - host.loops.size() + host.PositionOf(stage.at) + 1);
  return loops;
}

std::vector<Loop> Kernel::ScopeOf(const Stage& stage) const {
  std::vector<Loop> loops = LoopsAround(stage);
  loops.insert(loops.end(), stage.loops.begin(), stage.loops.end());
  return loops;
}

Ranges Kernel::RangesOf(const Stage& stage) const {
  Ranges ranges;
  for (const Loop& loop : ScopeOf(stage)) ranges.Declare(loop.name, loop.extent);
  for (const Pick& pick : stage.picks) ranges.Declare(pick.name, Max(pick.extent, 1));
  stage.Visit([&](const Scalar& scalar) {
    if (scalar->kind == ScalarNode::Kind::kLet)
      ranges.Declare(scalar->name, Max(scalar->index[0], 1));
  });
  return ranges;
}

Expr Kernel::OffsetOf(const Stage& stage, const ScalarNode& load) const {
  return RangesOf(stage).Simplify(buffer(load.name).type.Offset(load.index));
}

bool Kernel::IsInside(const Stage& stage, const std::string& host, const std::string& loop) const {
  if (stage.name() == host) return true;
  if (stage.host.empty()) return false;
  const Stage& parent = this->stage(stage.host);
  return stage.host == host ? parent.PositionOf(stage.at) >= parent.PositionOf(loop)
                            : IsInside(parent, host, loop);
}

Expr Kernel::Tasks() const {
  if (call) return call->tasks;
  for (const Stage& stage : stages) {
    if (!stage.loops.empty() && stage.loops[0].mode == LoopMode::kParallel)
      return stage.loops[0].extent;
  }
  return 1;
}

}  // namespace kiln::compiler
