// KILN_FIRST_SEED and KILN_GRAPHS choose other graphs, and more of them.

#include "tests/compiler/random_graph.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <map>
#include <random>

#include "compiler/ir/graph_text.h"
#include "compiler/loop/grid.h"
#include "compiler/loop/kernel_text.h"
#include "compiler/loop/target.h"
#include "compiler/loop/verify_kernel.h"
#include "compiler/reference/evaluate.h"
#include "compiler/schedule/rules.h"
#include "tests/support/harness.h"

namespace kiln::tests {
namespace {

using compiler::Apply;
using compiler::Kernel;
using compiler::Primitive;
using compiler::PrintGraph;
using compiler::PrintKernel;
using compiler::Stage;
using compiler::Step;
using compiler::Tensor;

uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text == nullptr ? otherwise : std::stoull(text);
}

std::string TargetFor(uint64_t number) {
  return std::string(TargetsHere()[number % TargetsHere().size()].name);
}

testing::AssertionResult Agree(const Tensor& expected, const Tensor& actual, double tolerance) {
  if (expected.shape != actual.shape) return testing::AssertionFailure() << "the shapes differ";
  for (size_t i = 0; i < expected.data.size(); ++i) {
    const compiler::Element want = expected.data[i];
    const compiler::Element got = actual.data[i];
    if (IsFloat(expected.type) ? std::abs(want.real - got.real) <= tolerance
                               : want.integer == got.integer)
      continue;
    return testing::AssertionFailure()
           << "element " << i << " is " << compiler::ElementText(actual.type, got) << ", not "
           << compiler::ElementText(expected.type, want) << " within " << tolerance;
  }
  return testing::AssertionSuccess();
}

void Check(uint64_t seed, const Settings& settings) {
  RandomGraph random = MakeRandomGraph(seed, seed % 2 == 1);
  const compiler::Graph original = random.model.graph.Clone();
  SCOPED_TRACE(
      Cat("seed ", seed, " for ", settings.target, settings.options.fuse ? "" : ", unfused"));
  try {
    const Compiled compiled(std::move(random.model), random.weights, settings);
    const std::string text = PrintGraph(compiled.grouped());
    ASSERT_EQ(PrintGraph(compiler::ParseGraph(text)), text);
    for (const std::vector<Tensor>& inputs : random.runs) {
      const std::vector<Tensor> expected = compiler::Evaluate(
          original, inputs, {[&](int64_t index) { return random.weights[index]; }});
      const std::vector<Tensor> actual = compiled.Run(inputs);
      const std::vector<Tensor> threaded = compiled.Run(inputs, 3);
      for (size_t i = 0; i < expected.size(); ++i) {
        ASSERT_TRUE(Agree(expected[i], actual[i], random.tolerances[i]))
            << "output " << i << " of\n"
            << text;
        ASSERT_TRUE(actual[i].Bytes() == threaded[i].Bytes())
            << "output " << i << " depends on the threads";
      }
    }
    std::filesystem::remove_all(compiled.path().parent_path());
  } catch (const Error& error) {
    FAIL() << error.what() << "\n" << PrintGraph(original);
  }
}

void ForEachSeed(uint64_t count, const std::function<void(uint64_t)>& check) {
  const uint64_t first = FromEnvironment("KILN_FIRST_SEED", 0);
  for (uint64_t seed = first; seed < first + FromEnvironment("KILN_GRAPHS", count); ++seed)
    check(seed);
}

TEST(RandomGraphs, MatchTheReferenceFusedAndUnfused) {
  ForEachSeed(300, [](uint64_t seed) {
    Check(seed, {TargetFor(seed / 2)});
    Check(seed,
          {TargetFor(seed / 2 + 1),
           {.level = static_cast<int>(seed / 6 % 3), .fuse = false, .schedule = seed % 5 > 0}});
  });
}

TEST(RandomGraphs, SchedulesReplayFromTheirText) {
  ForEachSeed(60, [](uint64_t seed) {
    Check(seed, {.schedule = [](Kernel& kernel) {
            Kernel by_rules = kernel;
            const std::string schedule = compiler::PrintSchedule(
                compiler::ScheduleByRules(by_rules, TargetsHere().back()).steps);
            kernel = compiler::ParseKernel(PrintKernel(kernel));
            Apply(compiler::ParseSchedule(schedule), kernel);
            EXPECT_EQ(PrintKernel(kernel), PrintKernel(by_rules));
            kernel = compiler::ParseKernel(PrintKernel(kernel));
          }});
  });
}

TEST(RandomGraphs, TheCandidatesOfTuningKeepTheResult) {
  ForEachSeed(150, [](uint64_t seed) {
    std::mt19937_64 random(seed);
    const std::string target = TargetFor(seed / 2);
    Check(seed, {target, {}, [&](Kernel& kernel) {
                   Kernel chosen = kernel;
                   const compiler::Schedule schedule =
                       ScheduleAtRandom(chosen, compiler::TargetNamed(target), random);
                   Apply(compiler::ParseSchedule(compiler::PrintSchedule(schedule)), kernel);
                   EXPECT_EQ(PrintKernel(kernel), PrintKernel(chosen));
                 }});
  });
}

Step RandomStep(const Kernel& kernel, std::mt19937_64& random, int number) {
  const auto any = [&](const auto& list) { return list[random() % list.size()]; };
  const auto loop_of = [&](const Stage& stage) {
    return stage.loops.empty() ? "none" : any(stage.loops).name;
  };
  const Stage stage = any(kernel.stages);
  const Stage host = any(kernel.stages);
  const std::string fresh = Cat("n", number);
  const std::string first = stage.loops.empty() ? "none" : stage.loops.front().name;
  const std::string last = stage.loops.empty() ? "none" : stage.loops.back().name;
  const std::vector<Step> steps = {
      {Primitive::kSplit,
       stage.name(),
       {loop_of(stage), fresh + "a", fresh + "b"},
       any(std::vector<int64_t>{2, 3, 4, 8})},
      {Primitive::kFuse, stage.name(), {loop_of(stage), loop_of(stage), fresh}},
      {Primitive::kReorder, stage.name(), {loop_of(stage), loop_of(stage)}},
      {Primitive::kVectorize, stage.name(), {last}},
      {Primitive::kParallel, stage.name(), {first}},
      {Primitive::kBind, stage.name(), {loop_of(stage), "thread"}},
      {Primitive::kBind, stage.name(), {loop_of(stage), "team"}},
      {Primitive::kThreads, stage.name(), {}, any(std::vector<int64_t>{4, 16, 64})},
      {Primitive::kTail, stage.name(), {loop_of(stage)}, 1},
      {Primitive::kInline, stage.name()},
      {Primitive::kComputeAt, stage.name(), {host.name(), loop_of(host)}},
      {Primitive::kCacheRead, stage.name(), {any(kernel.buffers).name, fresh}},
      {Primitive::kCacheWrite, stage.name(), {fresh}},
      {Primitive::kFactor, stage.name(), {loop_of(stage), fresh}},
      {Primitive::kPack, stage.name()},
      {Primitive::kTrim, stage.name(), {loop_of(stage)}},
  };
  const bool short_loop =
      !stage.loops.empty() && compiler::ProveAtMost(stage.loops.back().extent, 4);
  return short_loop && random() % 8 == 0 ? Step{Primitive::kUnroll, stage.name(), {last}}
                                         : any(steps);
}

TEST(RandomGraphs, AnyScheduleThatIsAcceptedKeepsTheResult) {
  std::map<Primitive, int> accepted;
  int tried = 0;
  const auto check = [&](uint64_t seed) {
    std::mt19937_64 random(seed);
    Check(seed, {.schedule = [&](Kernel& kernel) {
            for (int number = 0; number < 30 && !kernel.call; ++number) {
              Kernel changed = kernel;
              const Step step = RandomStep(kernel, random, number);
              ++tried;
              if (RefusalOf([&] { Apply(compiler::Schedule{step}, changed); }) ||
                  (TargetsHere().back().is_gpu() && compiler::LimitPassedOnGpu(changed)))
                continue;
              kernel = changed;
              ++accepted[step.primitive];
            }
          }});
  };
  ForEachSeed(120, check);
  check(627);  // This one tries to vectorise a loop that its stage's store does not use.
  // About two steps in five apply. The test shows little if the primitives refuse nearly all, or if
  // those that move stages around are hardly ever accepted.
  int total = 0;
  for (const auto& [primitive, count] : accepted) total += count;
  EXPECT_GE(total, tried * 3 / 10);
  for (const Primitive primitive :
       {Primitive::kSplit, Primitive::kFuse, Primitive::kReorder, Primitive::kVectorize,
        Primitive::kInline, Primitive::kComputeAt, Primitive::kCacheRead, Primitive::kCacheWrite}) {
    EXPECT_GE(accepted[primitive], tried / 500)
        << compiler::kPrimitiveNames.at(static_cast<size_t>(primitive)) << ", of " << tried
        << " steps";
  }
}

}  // namespace

}  // namespace kiln::tests
