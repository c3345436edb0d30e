// The primitives that change the loops of one stage.

#include <algorithm>

#include "compiler/schedule/primitives.h"

namespace kiln::compiler {
namespace {

void RequireUnused(const Kernel& kernel, const std::string& name) {
  const auto declares = [&](const Stage& stage) { return kernel.RangesOf(stage).Declares(name); };
  Require(!name.starts_with('$') && std::ranges::none_of(kernel.stages, declares), "the name ",
          name, " is taken");
}

bool HostsAt(const Kernel& kernel, const Stage& host, const std::string& loop) {
  return std::ranges::any_of(kernel.stages, [&](const Stage& other) {
    return other.host == host.name() && other.at == loop;
  });
}

// Puts `loops` in place of the `count` loops at `position`, whose variables become `values`.
void ReplaceLoops(Kernel& kernel, Stage& stage, size_t position, size_t count,
                  const std::vector<Loop>& loops, const Substitution& values) {
  const auto first = stage.loops.begin() + static_cast<ptrdiff_t>(position);
  const auto end = first + static_cast<ptrdiff_t>(count);
  Require(std::all_of(first, end, [](const Loop& loop) { return loop.mode == LoopMode::kSerial; }),
          "the loop already has a mode");
  const std::string innermost = end[-1].name;
  stage.loops.insert(stage.loops.erase(first, end), loops.begin(), loops.end());
  for (Prefetch& prefetch : stage.prefetches) {
    if (values.contains(prefetch.loop)) prefetch.loop = loops.back().name;
  }
  for (Stage& other : kernel.stages) {
    if (other.host == stage.name() && other.at == innermost) other.at = loops.back().name;
  }
  for (Stage& other : kernel.stages) {
    if (!kernel.IsInside(other, stage.name(), loops.back().name)) continue;
    const Ranges ranges = kernel.RangesOf(other);
    other.ChangeIndices([&](const Expr& expr) {
      const bool affected =
          std::ranges::any_of(values, [&](const auto& value) { return expr.Uses(value.first); });
      return affected ? ranges.Simplify(Substitute(expr, values)) : expr;
    });
  }
}

}  // namespace

void Split(Kernel& kernel, Stage& stage, const std::string& loop, const std::string& outer,
           const std::string& inner, const Expr& factor) {
  Require((!factor.is_constant() || factor.value() > 0) && outer != inner,
          "it takes a positive factor and two names");
  RequireUnused(kernel, outer);
  RequireUnused(kernel, inner);
  const size_t position = stage.PositionOf(loop);
  const Loop old = stage.loops[position];
  const bool divides = Mod(old.extent, factor) == 0;
  Require(divides || factor.is_constant(), "the factor does not divide the loop's extent");
  if (!divides) stage.guards.push_back({Expr::Variable(loop), old.extent});
  ReplaceLoops(kernel, stage, position, 1,
               {{outer, (divides ? FloorDiv : CeilDiv)(old.extent, factor), old.reduces},
                {inner, factor, old.reduces}},
               {{loop, Expr::Variable(outer) * factor + Expr::Variable(inner)}});
}

void Fuse(Kernel& kernel, Stage& stage, const std::string& outer, const std::string& inner,
          const std::string& fused) {
  RequireUnused(kernel, fused);
  const size_t position = stage.PositionOf(outer);
  Require(stage.PositionOf(inner) == position + 1, "the loops are not adjacent");
  const Loop a = stage.loops[position];
  const Loop b = stage.loops[position + 1];
  Require(a.reduces == b.reduces, "only one of the loops reduces");
  Require(!HostsAt(kernel, stage, outer), "another stage runs between the loops");
  const Expr both = Expr::Variable(fused);
  ReplaceLoops(kernel, stage, position, 2, {{fused, a.extent * b.extent, a.reduces}},
               {{outer, FloorDiv(both, b.extent)}, {inner, Mod(both, b.extent)}});
}

void Reorder(const Kernel& kernel, Stage& stage, const std::vector<std::string>& order) {
  std::set<size_t> places;
  for (const std::string& name : order)
    Require(places.insert(stage.PositionOf(name)).second, name, " is named twice");
  std::vector<Loop> loops = stage.loops;
  auto next = order.begin();
  for (const size_t place : places) loops[place] = stage.loops[stage.PositionOf(*next++)];
  for (size_t i = 0; i < loops.size(); ++i) {
    const auto outside = [&](const std::vector<Loop>& nest) { return std::span(nest).first(i); };
    Require(!HostsAt(kernel, stage, stage.loops[i].name) ||
                (loops[i].name == stage.loops[i].name &&
                 std::ranges::is_permutation(outside(loops), outside(stage.loops), {}, &Loop::name,
                                             &Loop::name)),
            "another stage runs at ", stage.loops[i].name);
  }
  // Accumulators that are not plain combiners may depend on the order of the reduction.
  const auto reducing = [](std::vector<Loop> nest) {
    std::erase_if(nest, [](const Loop& loop) { return !loop.reduces; });
    return nest;
  };
  Require(
      std::ranges::all_of(stage.assignments, IsCombiner, &Assignment::combiner) ||
          std::ranges::equal(reducing(loops), reducing(stage.loops), {}, &Loop::name, &Loop::name),
      "the order of this reduction matters");
  stage.loops = std::move(loops);
}

}  // namespace kiln::compiler
