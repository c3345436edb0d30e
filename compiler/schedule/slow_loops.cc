#include "compiler/schedule/slow_loops.h"

#include <algorithm>

#include "compiler/loop/factors.h"
#include "compiler/schedule/map_rules.h"
#include "compiler/schedule/tile_shape.h"

namespace kiln::compiler {

namespace {

constexpr double kLeastWorkOfNote = 1 << 16;
// A tile pays when it reads each operand's elements for at least this many results.
constexpr int64_t kLeastReuseOfNote = 8;

// Returns how many results read each element of the factor.
int64_t ReuseOf(const Factor& factor, const std::vector<Loop>& loops) {
  int64_t reuse = 1;
  for (const Loop& loop : loops) {
    if (!loop.reduces && !factor.Uses(loop.name)) reuse *= EstimateOf(loop.extent);
  }
  return reuse;
}

double IterationsOf(const std::vector<Loop>& loops) {
  double iterations = 1;
  for (const Loop& loop : loops) iterations *= static_cast<double>(EstimateOf(loop.extent));
  return iterations;
}

}  // namespace

bool DeservesTiles(const Kernel& kernel, const std::vector<std::string>& stages) {
  return std::ranges::any_of(stages, [&](const std::string& name) {
    const Stage& stage = kernel.stage(name);
    const std::vector<Factor> factors = FactorsOf(stage);
    return !factors.empty() && IterationsOf(stage.loops) >= kLeastWorkOfNote &&
           std::ranges::all_of(factors, [&](const Factor& factor) {
             return ReuseOf(factor, stage.loops) >= kLeastReuseOfNote;
           });
  });
}

bool HasLongScalarLoops(const Kernel& kernel) {
  return std::ranges::any_of(kernel.stages, [&](const Stage& stage) {
    const std::vector<Loop> scope = kernel.ScopeOf(stage);
    const auto is_fast = [](const Loop& loop) {
      return loop.mode == LoopMode::kVector || loop.mode == LoopMode::kUnrolled;
    };
    const auto is_long = [](const Loop& loop) {
      return EstimateOf(loop.extent) >= kShortestVector;
    };
    return stage.instruction.empty() && stage.ordered_name.empty() &&
           kernel.BufferOf(stage).role != Buffer::Role::kStatus &&
           std::ranges::any_of(stage.loops, is_long) &&
           std::ranges::none_of(stage.loops, is_fast) && IterationsOf(scope) >= kLeastWorkOfNote;
  });
}

}  // namespace kiln::compiler
