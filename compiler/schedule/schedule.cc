#include "compiler/schedule/schedule.h"

#include <algorithm>
#include <cctype>

#include "compiler/loop/verify_kernel.h"
#include "compiler/schedule/primitives.h"

namespace kiln::compiler {
namespace {

std::string StepText(const Step& step) {
  std::vector<std::string> arguments = step.names;
  arguments.insert(arguments.begin(), step.stage);
  const std::string amount = Cat(step.amount);
  const bool is_plain = step.amount.is_constant() && !amount.starts_with('-');
  if (step.amount != 0) arguments.push_back(is_plain ? amount : Cat("(", amount, ")"));
  return Cat(kPrimitiveNames[static_cast<int>(step.primitive)], "(", Join(arguments), ")");
}

LoopMode BoundMode(const std::string& name) {
  const auto mode = Scanner(name).OneOf<LoopMode>(kLoopModeNames);
  Require(mode >= LoopMode::kTeam, "a loop is bound as team, interleaved or thread, not as ", name);
  return mode;
}

void Dispatch(const Step& step, Kernel& kernel) {
  const auto name = [&](size_t position) -> const std::string& {
    Require(position < step.names.size(), "an argument is missing");
    return step.names[position];
  };
  Stage& stage = kernel.stage(step.stage);
  // Splitting keeps the order, and the verifier checks the modes of loops.
  constexpr std::array kKeepOrder = {Primitive::kBind, Primitive::kSplit, Primitive::kVectorize,
                                     Primitive::kParallel, Primitive::kThreads};
  Require(stage.ordered_name.empty() || std::ranges::count(kKeepOrder, step.primitive) > 0,
          "the order of this stage matters");
  const auto mark = [&](LoopMode mode) { stage.loops[stage.PositionOf(name(0))].mode = mode; };
  switch (step.primitive) {
    case Primitive::kSplit:
      return Split(kernel, stage, name(0), name(1), name(2), step.amount);
    case Primitive::kFuse:
      return Fuse(kernel, stage, name(0), name(1), name(2));
    case Primitive::kReorder:
      return Reorder(kernel, stage, step.names);
    case Primitive::kVectorize:
      return mark(LoopMode::kVector);
    case Primitive::kUnroll:
      return mark(LoopMode::kUnrolled);
    case Primitive::kParallel:
      return mark(LoopMode::kParallel);
    case Primitive::kBind:
      return mark(BoundMode(name(1)));
    case Primitive::kPrefetch:
      return PrefetchNext(kernel, stage, name(0), name(1), name(2));
    case Primitive::kFetch:
      return FetchTile(kernel, stage, name(0), name(1), step.names.size() > 2 ? name(2) : "");
    case Primitive::kTail:
      return stage.loops[stage.PositionOf(name(0))].tails.push_back(step.amount.value());
    case Primitive::kInline:
      return Inline(kernel, stage);
    case Primitive::kComputeAt:
      return ComputeAt(kernel, stage, name(0), name(1));
    case Primitive::kSlide:
      return Slide(kernel, stage);
    case Primitive::kCacheRead:
      return CacheRead(kernel, stage, name(0), name(1));
    case Primitive::kCacheWrite:
      return CacheWrite(kernel, stage, name(0), "");
    case Primitive::kFactor:
      return CacheWrite(kernel, stage, name(1), name(0));
    case Primitive::kPack:
      return Pack(kernel, stage);
    case Primitive::kTrim:
      return Trim(kernel, stage, name(0));
    case Primitive::kTensorize:
      stage.instruction = name(0);
      return;
    case Primitive::kThreads:
      kernel.threads = step.amount.value();
      return;
    case Primitive::kBlocks:
      kernel.blocks = step.amount.value();
      return;
    case Primitive::kPipeline:
      stage.loops[stage.PositionOf(name(0))].pipeline_depth = step.amount.value();
      return;
  }
}

}  // namespace

void Apply(const Step& step, Kernel& kernel) try {
  Dispatch(step, kernel);
} catch (const Error& error) {
  throw error.In(StepText(step));
}

void Apply(const Schedule& schedule, Kernel& kernel) {
  for (const Step& step : schedule) Apply(step, kernel);
  VerifyKernel(kernel);
}

std::string PrintSchedule(const Schedule& schedule) {
  std::string text;
  for (const Step& step : schedule) text += StepText(step) + "\n";
  return text;
}

Schedule ParseSchedule(std::string_view text) {
  Schedule schedule;
  for (Scanner in(text); !in.AtEnd();) {
    Step& step = schedule.emplace_back(in.OneOf<Primitive>(kPrimitiveNames));
    in.Expect("(");
    step.stage = in.Name();
    while (in.Accept(",")) {
      if (std::isdigit(static_cast<unsigned char>(in.Peek())) != 0 || in.Peek() == '(') {
        step.amount = in.Expression();
      } else {
        step.names.push_back(in.Name());
      }
    }
    in.Expect(")");
  }
  return schedule;
}

}  // namespace kiln::compiler
