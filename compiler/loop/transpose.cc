#include "compiler/loop/transpose.h"

#include <algorithm>
#include <bit>

namespace kiln::compiler {

bool CanTranspose(const Kernel& kernel, const Stage& stage) {
  constexpr int64_t kLargestSide = 16;
  if (stage.loops.size() != 2 || stage.assignments.size() != 1) return false;
  const Expr& side = stage.loops[0].extent;
  const auto is_plain = [&](const Loop& loop) {
    return !loop.reduces && loop.mode == LoopMode::kSerial && loop.extent == side;
  };
  const Assignment& copy = stage.assignments[0];
  return std::ranges::all_of(stage.loops, is_plain) && side.is_constant() && side.value() > 1 &&
         side.value() <= kLargestSide && std::has_single_bit<uint64_t>(side.value()) &&
         stage.guards.empty() && stage.ordered_name.empty() && !stage.reduces() &&
         copy.combiner == Op::kCopy && copy.value->kind == ScalarNode::Kind::kLoad &&
         kernel.buffer(copy.value->name).is_read_only() &&
         kernel.BufferOf(stage).role == Buffer::Role::kLocal &&
         std::ranges::count(kernel.stages, stage.name(), &Stage::host) == 0;
}

}  // namespace kiln::compiler
