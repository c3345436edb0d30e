// The primitive that keeps a sliding window of a stage's rows.

#include <algorithm>
#include <optional>

#include "compiler/loop/first_task.h"
#include "compiler/schedule/primitives.h"

namespace kiln::compiler {
namespace {

// How the only reader of a stage moves over its rows, from one task to the next.
struct SlidingWindow {
  const Stage* host = nullptr;  // The stage that has the parallel loop.
  const Stage* reader = nullptr;
  Exprs index;  // Where it reads.
  size_t axis = 0;
  Loop tap;          // The reader's loop over the rows of a window.
  Expr position;     // The number of a task among those of one image.
  int64_t step = 0;  // The rows between the windows of two tasks.
};

// Fills in the host, the reader and the index. Returns false unless just one load reads the stage,
// from inside the parallel loop.
bool FindReader(const Kernel& kernel, const Stage& stage, SlidingWindow& window) {
  for (const Stage& other : kernel.stages) {
    if (!other.loops.empty() && other.loops[0].mode == LoopMode::kParallel) window.host = &other;
    if (other.host == stage.name() || (&other != &stage && other.Writes(stage.name())))
      return false;
    for (const Scalar& load : other.Loads()) {
      if (load->name != stage.name()) continue;
      if (window.reader != nullptr) return false;
      window.reader = &other;
      window.index = load->index;
    }
  }
  return window.host != nullptr && window.reader != nullptr && window.reader != window.host &&
         kernel.IsInside(*window.reader, window.host->name(), window.host->loops[0].name);
}

// Fills in the rest, if the index along `axis` is position * step + tap + a constant.
bool FindStep(const std::string& task, size_t axis, SlidingWindow& window) {
  const Expr& row = window.index[axis];
  const Expr moving = TermsWhere(row, [&](const Expr& term) { return term.Uses(task); });
  const Expr tap = row - moving - row.constant();
  if (moving.terms().size() != 1 || tap.variable() == nullptr ||
      !window.reader->HasLoop(*tap.variable()))
    return false;
  window.axis = axis;
  window.tap = window.reader->loops[window.reader->PositionOf(*tap.variable())];
  window.step = moving.terms()[0].coefficient;
  window.position = Expr(Expr::Term{1, moving.terms()[0].factors});
  return window.step > 0 && window.tap.extent.is_constant() &&
         window.step <= window.tap.extent.value();
}

std::optional<SlidingWindow> WindowOver(const Kernel& kernel, const Stage& stage) {
  const auto is_plain = [](const Expr& expr) { return expr == 0 || expr.variable() != nullptr; };
  SlidingWindow window;
  if (kernel.BufferOf(stage).role != Buffer::Role::kLocal || !stage.host.empty() ||
      stage.reduces() || stage.assignments.size() != 1 || !stage.guards.empty() ||
      !std::ranges::all_of(stage.index, is_plain) || !FindReader(kernel, stage, window))
    return std::nullopt;
  const std::string& task = window.host->loops[0].name;
  size_t axis = 0;
  while (axis < window.index.size() && !FindStep(task, axis, window)) ++axis;
  if (axis == window.index.size() || stage.index[axis] == 0) return std::nullopt;
  // Either the tasks are the rows of one image, or only the image changes between their runs.
  const Expr number = Expr::Variable(task);
  const Expr::Atom* wrap = window.position.atom();
  const bool wraps = wrap != nullptr && wrap->kind == Expr::Kind::kMod && wrap->left == number;
  if (!wraps && window.position != number) return std::nullopt;
  for (size_t d = 0; d < window.index.size(); ++d) {
    if (d != axis && window.index[d].Uses(task) &&
        (!wraps || window.index[d] != FloorDiv(number, wrap->right)))
      return std::nullopt;
  }
  return window;
}

}  // namespace

bool CanSlide(const Kernel& kernel, const Stage& stage) {
  return WindowOver(kernel, stage).has_value();
}

void Slide(Kernel& kernel, Stage& stage) {
  const std::optional<SlidingWindow> window = WindowOver(kernel, stage);
  if (!window) throw InvalidInput("the tasks do not read the stage through a sliding window");
  const std::string& task = window->host->loops[0].name;
  const auto own_loop = [&](size_t d) {
    return stage.loops[stage.PositionOf(*stage.index[d].variable())];
  };
  const Loop all_rows = own_loop(window->axis);
  const Expr row = Expr::Variable(all_rows.name);
  const Expr& height = window->tap.extent;
  const auto slot_of = [&](const Expr& tap) {
    return Mod(window->position * window->step + tap, height);
  };

  Substitution values = {
      {all_rows.name, Substitute(window->index[window->axis], {{window->tap.name, row}})}};
  std::vector<size_t> whole_axes;
  for (size_t d = 0; d < stage.index.size(); ++d) {
    if (d == window->axis || stage.index[d] == 0) continue;
    if (window->index[d].Uses(task)) values[own_loop(d).name] = window->index[d];
    if (!window->index[d].Uses(task)) whole_axes.push_back(d);
  }
  std::ranges::stable_partition(whole_axes, [&](size_t d) {
    return !window->index[d].Uses(window->reader->loops.back().name);
  });
  std::vector<Loop> loops = {{all_rows.name, height}};
  Exprs stored = {slot_of(row)};
  Exprs read = {slot_of(Expr::Variable(window->tap.name))};
  Exprs shape = {height};
  for (const size_t d : whole_axes) {
    shape.push_back(loops.emplace_back(own_loop(d)).extent);
    stored.push_back(stage.index[d]);
    read.push_back(window->index[d]);
  }

  stage.loops = loops;
  stage.host = window->host->name();
  stage.at = task;
  const Ranges ranges = kernel.RangesOf(stage);
  stage.ChangeIndices([&](const Expr& expr) { return ranges.Simplify(Substitute(expr, values)); });
  stage.index = stored;
  // This is 1 if the task before ran in the same call and on the same image, and 0 otherwise.
  const Expr continues =
      Min(Min(Expr::Variable(task) - Expr::Variable(kFirstTask), window->position), 1);
  stage.guards = {{row - (height - window->step) * continues, height},
                  {values[all_rows.name], all_rows.extent}};
  kernel.buffer(stage.name()).type.shape = shape;
  kernel.stage(window->reader->name()).Rewrite(ScalarRewriter([&](ScalarNode node) {
    if (node.kind == ScalarNode::Kind::kLoad && node.name == stage.name()) node.index = read;
    return std::make_shared<const ScalarNode>(std::move(node));
  }));
}

}  // namespace kiln::compiler
