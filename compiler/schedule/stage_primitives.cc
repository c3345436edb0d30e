// The primitives that add, remove or move stages.

#include <algorithm>

#include "compiler/schedule/primitives.h"

namespace kiln::compiler {
namespace {

using Kind = ScalarNode::Kind;
using Role = Buffer::Role;

bool HostsAny(const Kernel& kernel, const Stage& stage) {
  return std::ranges::count(kernel.stages, stage.name(), &Stage::host) > 0;
}

// Inlining and moving need a stage whose index is still just its loops.
void RequireMovable(const Kernel& kernel, const Stage& stage) {
  const auto spatial = std::ranges::count(stage.loops, false, &Loop::reduces);
  const auto variables = std::ranges::count_if(
      stage.index, [](const Expr& expr) { return expr.variable() != nullptr; });
  const auto zeros = std::ranges::count(stage.index, Expr(0));
  const auto updates = [&](const Stage& other) {
    return &other != &stage && other.Writes(stage.name());
  };
  Require(
      kernel.BufferOf(stage).role == Role::kLocal && std::ranges::none_of(kernel.stages, updates),
      "the stage is not the only writer of a local buffer");
  Require(stage.host.empty() && !HostsAny(kernel, stage) && variables == spatial &&
              variables + zeros == stage.index.size(),
          "the stage has been split, fused or nested already");
}

void RemoveStage(Kernel& kernel, const Stage& stage) {
  std::erase_if(kernel.buffers, [&](const Buffer& buffer) { return buffer.name == stage.name(); });
  kernel.stages.erase(kernel.stages.begin() + (&stage - kernel.stages.data()));
}

// Adds `added`, and a buffer for it that its spatial loops index, just before `reader`.
void InsertStage(Kernel& kernel, const Stage& reader, Stage added, const std::vector<Loop>& axes) {
  Require(std::ranges::count(kernel.buffers, added.name(), &Buffer::name) == 0, "the name ",
          added.name(), " is taken");
  Buffer& buffer = kernel.buffers.emplace_back(added.name(), Role::kLocal,
                                               TensorType{added.assignments[0].value->type});
  for (const Loop& loop : axes) buffer.type.shape.push_back(loop.extent);
  kernel.stages.insert(kernel.stages.begin() + (&reader - kernel.stages.data()), std::move(added));
}

Exprs VariablesOf(const std::vector<Loop>& loops) {
  Exprs variables;
  for (const Loop& loop : loops) variables.push_back(Expr::Variable(loop.name));
  return variables;
}

// The loops that `index` depends on, as serial loops that do not reduce.
std::vector<Loop> LoopsUsed(std::span<const Loop> loops, const Exprs& index) {
  std::vector<Loop> used;
  for (const Loop& loop : loops) {
    if (std::ranges::any_of(index, [&](const Expr& expr) { return expr.Uses(loop.name); }))
      used.push_back({loop.name, loop.extent});
  }
  return used;
}

bool UsesOnly(const std::vector<Loop>& loops, const Expr& expr) {
  std::set<std::string> names;
  expr.CollectVariables(names);
  return std::ranges::all_of(names, [&](const std::string& name) {
    return name.starts_with('$') || std::ranges::count(loops, name, &Loop::name) > 0;
  });
}

void RewriteLoads(Stage& stage, const std::function<Scalar(const ScalarNode&)>& replace) {
  stage.Rewrite(ScalarRewriter([&](ScalarNode node) {
    const Scalar replacement = node.kind == Kind::kLoad ? replace(node) : nullptr;
    return replacement ? replacement : std::make_shared<const ScalarNode>(std::move(node));
  }));
}

size_t CountLoads(const Kernel& kernel, const std::string& buffer) {
  size_t count = 0;
  for (const Stage& stage : kernel.stages)
    count += std::ranges::count(stage.Loads(), buffer, &ScalarNode::name);
  return count;
}

bool IsAffine(const Expr& expr) {
  return std::ranges::all_of(expr.terms(), [](const Expr::Term& term) {
    return term.factors.size() == 1 && term.factors[0]->kind == Expr::Kind::kVariable &&
           !term.factors[0]->text.starts_with('$');
  });
}

// What the readers of a stage agree on, seen from the loop that it moves to.
struct Demand {
  std::vector<std::optional<Expr>> index;  // For each axis, or nothing where readers differ.
  std::vector<Loop> inner;                 // The readers' inner loops that `index` uses.
  Bounds guards;                           // Where one fails, nothing is read.
};

Demand DemandOn(const Kernel& kernel, const Stage& stage, const std::string& host,
                const std::string& loop, size_t depth) {
  std::optional<Demand> demand;
  for (const Stage& reader : kernel.stages) {
    for (const Scalar& load : reader.Loads()) {
      if (&reader == &stage || !stage.Writes(load->name)) continue;
      Require(kernel.IsInside(reader, host, loop), reader.name(), " reads it outside that loop");
      const std::vector<Loop> scope = kernel.ScopeOf(reader);
      if (!demand)
        demand = {{load->index.begin(), load->index.end()},
                  {scope.begin() + static_cast<ptrdiff_t>(depth), scope.end()},
                  reader.guards};
      std::erase_if(demand->guards, [&](const Bound& guard) {
        return std::ranges::count(reader.guards, guard) == 0;
      });
      for (size_t d = 0; d < load->index.size(); ++d) {
        const Exprs index = {load->index[d]};
        const bool same_loops = std::ranges::is_permutation(
            LoopsUsed(std::span(scope).subspan(depth), index), LoopsUsed(demand->inner, index),
            [](const Loop& a, const Loop& b) { return a.name == b.name && a.extent == b.extent; });
        if (demand->index[d] != index[0] || !same_loops || !UsesOnly(scope, index[0]))
          demand->index[d].reset();
      }
    }
  }
  if (!demand) throw InvalidInput("nothing reads it");
  Exprs agreed;
  for (const std::optional<Expr>& expr : demand->index) agreed.push_back(expr.value_or(0));
  demand->inner = LoopsUsed(demand->inner, agreed);
  return *demand;
}

// Returns a simpler expression that equals `expr` wherever the guard holds. A last tile that runs
// past the end would otherwise keep divisions, such as the one that finds a channel's group, in the
// addresses.
Expr SimplifyUnder(const Bound& guard, const std::vector<Loop>& loops, Ranges ranges,
                   const Expr& expr) {
  const auto unit = std::ranges::find_if(loops, [&](const Loop& loop) {
    Expr stride;
    return IsLinearIn(guard.index, loop.name, &stride) && stride == 1;
  });
  if (unit == loops.end() || !UsesOnly(loops, guard.index) || !expr.Uses(unit->name)) return expr;
  const Expr rest = guard.index - Expr::Variable(unit->name);
  ranges.Declare(unit->name, guard.extent);
  const Expr simple =
      ranges.Simplify(Substitute(expr, {{unit->name, Expr::Variable(unit->name) - rest}}));
  return Substitute(simple, {{unit->name, guard.index}});
}

}  // namespace

void Inline(Kernel& kernel, Stage& stage) {
  RequireMovable(kernel, stage);
  Require(!stage.reduces() && stage.assignments.size() == 1, "a reduction cannot be inlined");
  for (Stage& reader : kernel.stages) {
    if (std::ranges::count(reader.Loads(), stage.name(), &ScalarNode::name) == 0) continue;
    const Ranges ranges = kernel.RangesOf(reader);
    std::map<std::string, Scalar> copies;
    RewriteLoads(reader, [&](const ScalarNode& load) -> Scalar {
      if (load.name != stage.name()) return nullptr;
      Scalar& copy = copies[Cat(load.index)];
      if (copy) return copy;
      Substitution values;
      for (size_t d = 0; d < load.index.size(); ++d) {
        if (const std::string* variable = stage.index[d].variable())
          values[*variable] = load.index[d];
      }
      return copy = IndexRewriter([&](const Expr& expr) {
               return ranges.Simplify(Substitute(expr, values));
             })(stage.assignments[0].value);
    });
  }
  RemoveStage(kernel, stage);
}

void ComputeAt(Kernel& kernel, Stage& stage, const std::string& host, const std::string& loop) {
  RequireMovable(kernel, stage);
  Require(kernel.PositionOf(host) > kernel.PositionOf(stage.name()),
          "the host must come after the stage");
  const std::vector<Loop> around = kernel.LoopsAround({.host = host, .at = loop});
  const Demand demand = DemandOn(kernel, stage, host, loop, around.size());

  std::vector<Loop> loops = demand.inner;
  Substitution values;
  // The loops that stay may have the same names as the host's, if a cache was made of it.
  const auto keep = [&](Loop kept) {
    const std::string old = kept.name;
    while (std::ranges::count(around, kept.name, &Loop::name) +
               std::ranges::count(loops, kept.name, &Loop::name) >
           0)
      kept.name += "c";
    values[old] = Expr::Variable(kept.name);
    loops.push_back(kept);
  };
  std::vector<size_t> whole_axes;
  for (size_t d = 0; d < stage.index.size(); ++d) {
    const std::string* variable = stage.index[d].variable();
    if (variable == nullptr) continue;
    if (const std::optional<Expr>& agreed = demand.index[d]) {
      values[*variable] = *agreed;
    } else {
      whole_axes.push_back(d);
      keep(stage.loops[stage.PositionOf(*variable)]);
    }
  }
  const std::vector<Loop> axes = loops;
  std::vector<Loop> shared = around;
  shared.insert(shared.end(), demand.inner.begin(), demand.inner.end());
  for (const Loop& old : stage.loops) {
    if (old.reduces) keep(old);
  }

  stage.loops = loops;
  stage.host = host;
  stage.at = loop;
  const Ranges ranges = kernel.RangesOf(stage);
  stage.ChangeIndices([&](const Expr& old) {
    Expr expr = Substitute(old, values);
    for (const Bound& guard : demand.guards) expr = SimplifyUnder(guard, shared, ranges, expr);
    return ranges.Simplify(expr);
  });
  stage.index = VariablesOf(axes);
  for (const Assignment& assignment : stage.assignments) {
    Exprs& shape = kernel.buffer(assignment.buffer).type.shape;
    shape.clear();
    for (const Loop& axis : axes) shape.push_back(axis.extent);
  }
  for (Stage& reader : kernel.stages) {
    RewriteLoads(reader, [&](const ScalarNode& load) -> Scalar {
      if (!stage.Writes(load.name)) return nullptr;
      Exprs index = VariablesOf(demand.inner);
      for (const size_t d : whole_axes) index.push_back(load.index[d]);
      return MakeLoad(load.type, load.name, index);
    });
  }
}

void Trim(const Kernel& kernel, Stage& stage, const std::string& loop) {
  Require(!stage.host.empty() && stage.assignments.size() == 1, "the stage has no host");
  const Stage& host = kernel.stage(stage.host);
  const auto read_in_place = [&](const Scalar& load) {
    return load->name == stage.name() && load->index == stage.index;
  };
  std::vector<Loop> spatial = stage.loops;
  std::erase_if(spatial, [](const Loop& each) { return each.reduces; });
  int64_t guarded_reads = std::ranges::count_if(host.Loads(), read_in_place);
  std::vector<Loop> known = spatial;
  for (const Stage& guest : kernel.stages) {
    if (&guest == &host || !host.HasLoop(loop) || !kernel.IsInside(guest, host.name(), loop))
      continue;
    const int64_t reads = std::ranges::count_if(guest.Loads(), read_in_place);
    guarded_reads += reads;
    // A guest runs under only those guards of the host that need no deeper loop.
    if (reads > 0) std::erase_if(known, [&](const Loop& each) { return each.name != loop; });
  }
  Require(std::ranges::is_permutation(stage.index, VariablesOf(spatial)) &&
              CountLoads(kernel, stage.name()) == guarded_reads,
          "the stage is not read by its host alone, through loops of the same names");
  std::ranges::copy(kernel.LoopsAround(stage), std::back_inserter(known));
  std::ranges::copy_if(host.guards, std::back_inserter(stage.guards), [&](const Bound& guard) {
    return guard.index.Uses(loop) && UsesOnly(known, guard.index);
  });
}

void CacheRead(Kernel& kernel, Stage& stage, const std::string& buffer, const std::string& name) {
  std::vector<Scalar> loads = stage.Loads();
  std::erase_if(loads, [&](const Scalar& load) { return load->name != buffer; });
  Require(!loads.empty() && kernel.buffer(buffer).is_read_only(),
          "the stage does not read an input ", buffer);
  const Scalar source = loads[0];
  const std::vector<Loop> axes = LoopsUsed(kernel.ScopeOf(stage), source->index);
  Require(
      std::ranges::all_of(source->index, [&](const Expr& expr) { return UsesOnly(axes, expr); }),
      "the index depends on data");
  RewriteLoads(stage, [&](const ScalarNode& load) {
    return load.name == buffer && load.index == source->index
               ? MakeLoad(load.type, name, VariablesOf(axes))
               : nullptr;
  });
  // The copy must come before every stage that it may later be moved into or run ahead of.
  InsertStage(kernel, kernel.stages[0],
              {.loops = axes, .index = VariablesOf(axes), .assignments = {{name, source}}}, axes);
}

void CacheWrite(Kernel& kernel, Stage& stage, const std::string& name, const std::string& kept) {
  Require(stage.assignments.size() == 1 && !HostsAny(kernel, stage) &&
              kernel.BufferOf(stage).role != Role::kStatus &&
              std::ranges::count(stage.Loads(), stage.name(), &ScalarNode::name) == 0,
          "the stage hosts another, or reads its own buffer");
  Stage work = stage;
  work.assignments[0].buffer = name;
  Assignment& assignment = stage.assignments[0];
  const ElementType type = assignment.value->type;
  const auto is_dropped = [&](const Loop& loop) { return loop.reduces && loop.name != kept; };
  std::erase_if(stage.loops, is_dropped);
  std::erase_if(stage.guards,
                [&](const Bound& guard) { return !UsesOnly(kernel.ScopeOf(stage), guard.index); });
  stage.prefetches.clear();
  stage.instruction.clear();
  if (kept.empty()) {
    assignment = {assignment.buffer};
  } else {
    Loop& partial = work.loops[work.PositionOf(kept)];
    Require(partial.reduces && IsCombiner(assignment.combiner), kept,
            " is not a reduction that can be split");
    partial.reduces = false;
    work.assignments[0].initial = MakeConstant(type, IdentityOf(assignment.combiner, type));
  }
  for (Loop& loop : work.loops) {
    if (loop.mode == LoopMode::kParallel) loop.mode = LoopMode::kSerial;
  }
  work.index = VariablesOf(stage.loops);
  assignment.value = MakeLoad(type, name, work.index);
  InsertStage(kernel, stage, std::move(work), std::vector(stage.loops));
}

bool CanPack(const Kernel& kernel, const Stage& stage, const ScalarNode& load) {
  const Buffer& buffer = kernel.buffer(load.name);
  const std::vector<Loop> axes = LoopsUsed(kernel.ScopeOf(stage), load.index);
  return buffer.role == Role::kWeight && !buffer.packed_from && buffer.type.layout.is_plain() &&
         CountLoads(kernel, load.name) == 1 && IsAffine(kernel.OffsetOf(stage, load)) &&
         std::ranges::all_of(load.index, [&](const Expr& expr) { return UsesOnly(axes, expr); }) &&
         std::ranges::all_of(axes, &Expr::is_constant, &Loop::extent);
}

void Pack(Kernel& kernel, Stage& stage) {
  RequireMovable(kernel, stage);
  const Scalar source = stage.assignments[0].value;
  Require(!stage.reduces() && source->kind == Kind::kLoad && CanPack(kernel, stage, *source),
          "the stage is not the only reader of a weight, copying it by an affine map");
  Substitution axes;
  for (size_t d = 0; d < stage.index.size(); ++d) {
    if (const std::string* variable = stage.index[d].variable())
      axes[*variable] = Expr::Variable(Cat("i", d));
  }
  Buffer& weight = kernel.buffer(source->name);
  weight.packed_from = Substitute(kernel.OffsetOf(stage, *source), axes);
  weight.type = kernel.BufferOf(stage).type;
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it outlives the stage.
  const std::string name = stage.name();
  RemoveStage(kernel, stage);
  for (Stage& reader : kernel.stages) {
    RewriteLoads(reader, [&](const ScalarNode& load) {
      return load.name == name ? MakeLoad(load.type, source->name, load.index) : nullptr;
    });
  }
}

}  // namespace kiln::compiler
