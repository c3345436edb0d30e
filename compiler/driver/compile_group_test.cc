#include "compiler/driver/compile_group.h"

#include <gmock/gmock.h>

#include "base/message.h"

namespace kiln::compiler {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

using Compiled = Parsed<schema::CompiledKernel>;

// This is lowered to the stage t1, with the loop i0, and the stage out0, with the loop i1.
constexpr const char* kNegation = R"(graph {
  %0 = input() : float32[64]
  %1 = neg(%0) : float32[64]
  return(%1)
})";

constexpr const char* kScan = R"(graph {
  %0 = input() : float32[64]
  %1 = scan(%0) {axis=0, combiner="add"} : float32[64]
  return(%1)
})";

constexpr const char* kProduct = R"(graph {
  %0 = input() : float32[24, 16]
  %1 = input() {weight=1} : float32[16, 64]
  %2 = contract(%0, %1) {extents=[16], left=[i0, r0], right=[r0, i1]} : float32[24, 64]
  return(%2)
})";

struct Options {
  std::string target = "x86-64-v3";
  std::string tuned;  // Empty if there is no tuning record.
  bool by_rules = true;
  bool listings = true;
};

std::string JobFor(const std::string& group, const Options& options = {}) {
  using Schedule = schema::KernelOptions::Schedule;
  Draft<schema::CompileJob> job;
  job->setGroup(group);
  if (!options.tuned.empty()) job->setTuned(options.tuned);
  schema::KernelOptions::Builder kernel = job->initOptions();
  kernel.setTarget(options.target);
  kernel.setSchedule(options.by_rules ? Schedule::RULES : Schedule::NONE);
  kernel.setListings(options.listings);
  return job.Bytes();
}

Compiled Compile(const std::string& group, const Options& options = {}) {
  return Compiled(CompileGroup(JobFor(group, options)));
}

std::string ListingOf(const Compiled& kernel, const std::string& suffix) {
  for (const auto listing : kernel->getListings()) {
    if (AsString(listing.getName()) == suffix) return AsString(listing.getText());
  }
  ADD_FAILURE() << "there is no listing " << suffix;
  return "";
}

TEST(CompileGroup, AnOrdinaryKernelIsScheduledByTheRulesAndHasNoFallback) {
  const Compiled kernel = Compile(kNegation);
  EXPECT_EQ(ListingOf(kernel, ".graph"), kNegation);
  EXPECT_THAT(ListingOf(kernel, ".lowered.loop"), Not(HasSubstr("as vector")));
  EXPECT_THAT(ListingOf(kernel, ".schedule"), HasSubstr("vectorize(out0, "));
  EXPECT_THAT(ListingOf(kernel, ".scheduled.loop"), HasSubstr("< 8 as vector"));
  EXPECT_THAT(ListingOf(kernel, ".ll"), HasSubstr("fneg <8 x float>"));
  EXPECT_THAT(ListingOf(kernel, ".s"), HasSubstr("%ymm"));
  EXPECT_FALSE(kernel->getOutdated());
  EXPECT_FALSE(kernel->hasFallback());
}

TEST(CompileGroup, ListingsAreOptionalAndDoNotChangeTheCode) {
  const Compiled plain = Compile(kNegation, {.listings = false});
  EXPECT_FALSE(plain->hasListings());
  EXPECT_EQ(AsView(plain->getObject()), AsView(Compile(kNegation)->getObject()));
}

TEST(CompileGroup, ScalarLoopsThatWereAskedForAreNotAFallback) {
  const Compiled kernel = Compile(kNegation, {.by_rules = false});
  EXPECT_THAT(ListingOf(kernel, ".schedule"), IsEmpty());
  EXPECT_EQ(ListingOf(kernel, ".scheduled.loop"), ListingOf(kernel, ".lowered.loop"));
  EXPECT_FALSE(kernel->hasFallback());
}

TEST(CompileGroup, AKernelSaysHowItsWeightIsPacked) {
  const Compiled kernel = Compile(kProduct);
  ASSERT_EQ(kernel->getPackings().size(), 1);
  const auto packing = kernel->getPackings()[0];
  EXPECT_EQ(packing.getArgument(), 1);
  std::set<int64_t> sources = {packing.getStart()};
  for (uint32_t d = 0; d < packing.getExtents().size(); ++d) {
    for (const int64_t start : std::set<int64_t>(sources)) {
      for (int64_t i = 0; i < packing.getExtents()[d]; ++i)
        sources.insert(start + i * packing.getStrides()[d]);
    }
  }
  // No element of the weight is left out.
  EXPECT_EQ(std::distance(sources.lower_bound(0), sources.lower_bound(1024)), 1024);
}

TEST(CompileGroup, CountsTheWorkOfTheUnscheduledKernel) {
  const Compiled kernel = Compile(kProduct);
  const auto work = kernel->getWork();
  const auto total = [&](capnp::List<schema::KernelWork::Term>::Reader terms) {
    int64_t sum = 0;
    for (const auto term : terms) {
      int64_t product = term.getCount();
      for (const uint32_t line : term.getFactors())
        product *= work.getExpressions()[line].getValue();
      sum += product;
    }
    return sum;
  };
  EXPECT_EQ(total(work.getOperations()), 2 * 24 * 16 * 64);
  EXPECT_EQ(total(work.getBytes()), 4 * (24 * 16 + 16 * 64 + 24 * 64));
}

TEST(CompileGroup, AGpuKernelHasItsPtxAndTheSizeOfItsBlocks) {
  const Compiled kernel = Compile(kNegation, {.target = "cuda-sm_90"});
  EXPECT_THAT(AsString(kernel->getPtx()),
              HasSubstr(Cat(".reqntid ", kernel->getGpu().getThreads())));
  EXPECT_EQ(ListingOf(kernel, ".ptx"), AsString(kernel->getPtx()));
  EXPECT_FALSE(kernel->hasFallback());
}

TEST(CompileGroup, RefusesAGroupThatIsNotMadeOfPrimitives) {
  EXPECT_THAT(
      [] {
        Compile(
            "graph { %0 = input() : float32[4]  %1 = softmax(%0) {axes=[0]} : float32[4]  "
            "return(%1) }");
      },
      ThrowsMessage<Error>(HasSubstr("softmax is not a primitive")));
}

TEST(Fallback, TheReasonOfTheRulesReachesTheKernel) {
  const Compiled kernel = Compile(kScan);
  EXPECT_THAT(AsString(kernel->getFallback()), HasSubstr("scalar loops on one thread"));
  EXPECT_FALSE(kernel->getOutdated());
}

TEST(TuningRecord, ThatReplaysIsUsedInsteadOfTheRules) {
  const std::string tuned =
      "inline(t1)\n"
      "split(out0, i1, task, lane, 4)\n"
      "vectorize(out0, lane)\n"
      "parallel(out0, task)\n";
  const Compiled kernel = Compile(kNegation, {.tuned = tuned});
  EXPECT_EQ(ListingOf(kernel, ".schedule"), tuned);
  EXPECT_THAT(ListingOf(kernel, ".ll"), HasSubstr("fneg <4 x float>"));
  EXPECT_EQ(kernel->getNeeds().getExpressions()[kernel->getNeeds().getTasks()].getValue(), 64 / 4);
  EXPECT_FALSE(kernel->getOutdated());
  EXPECT_FALSE(kernel->hasFallback());
}

TEST(TuningRecord, ThatDoesNotReplayGivesTheCodeOfTheRulesAndSaysWhy) {
  struct Case {
    std::string target;
    std::string tuned;
    std::string reason;
  };
  // These fail in the parser, in a step after one that applied, in the verifier and in codegen.
  const std::vector<Case> cases = {
      {"x86-64-v3", "skew(out0, i1)", "expected one of split"},
      {"x86-64-v3", "inline(t1) unroll(out0, gone)", "unroll(out0, gone)"},
      {"x86-64-v3", "parallel(t1, i0)", "the parallel loop i0"},
      {"cuda-sm_90", "threads(out0, 32) bind(out0, i1, team)", "into 64 teams"},
  };
  for (const Case& each : cases) {
    SCOPED_TRACE(each.tuned);
    const Compiled kernel = Compile(kNegation, {.target = each.target, .tuned = each.tuned});
    const Compiled by_rules = Compile(kNegation, {.target = each.target});
    EXPECT_TRUE(kernel->getOutdated());
    EXPECT_THAT(AsString(kernel->getFallback()),
                AllOf(StartsWith("its tuning record does not apply: "), HasSubstr(each.reason)));
    EXPECT_EQ(ListingOf(kernel, ".schedule"), ListingOf(by_rules, ".schedule"));
    EXPECT_EQ(AsView(kernel->getObject()), AsView(by_rules->getObject()));
  }
}

TEST(TuningRecord, ThatDoesNotReplayDoesNotHideTheReasonOfTheRules) {
  EXPECT_THAT(AsString(Compile(kScan, {.tuned = "inline(gone)"})->getFallback()),
              AllOf(StartsWith("its tuning record does not apply: "),
                    EndsWith("; and " + AsString(Compile(kScan)->getFallback()))));
}

TEST(BuildCandidate, ReportsTheDeparturesThatTookEffectAndAScheduleThatReplays) {
  Draft<schema::CandidateJob> job;
  job->setJob(AsData(JobFor(kNegation)));
  auto wanted = job->initDepartures(2);
  wanted[0].setName("vectors.out0");
  wanted[0].setValue(2);
  wanted[1].setName("no_such_decision");
  wanted[1].setValue(1);
  const Parsed<schema::BuiltCandidate> built(BuildCandidate(*job));

  std::vector<std::string> departures;
  for (const auto each : built->getCandidate().getDepartures())
    departures.push_back(Cat(AsString(each.getName()), "=", each.getValue()));
  EXPECT_THAT(departures, ElementsAre("vectors.out0=2"));
  const Compiled candidate(AsView(built->getKernel()));
  EXPECT_THAT(ListingOf(candidate, ".ll"), HasSubstr("fneg <16 x float>"));
  const Compiled replayed = Compile(kNegation, {.tuned = AsString(built->getSchedule())});
  EXPECT_EQ(AsView(replayed->getObject()), AsView(candidate->getObject()));
}

TEST(CompileGroup, SiblingsCannotShareAnInstructionForNarrowTypes) {
  const std::string siblings = R"(graph {
    %x = input() : bfloat16[64, 64]
    %a = input() {weight=1} : bfloat16[64, 64]
    %b = input() {weight=1} : bfloat16[64, 64]
    %p = contract(%x, %a) {extents=[64], left=[i0, r0], right=[r0, i1]} : float32[64, 64]
    %q = contract(%x, %b) {extents=[64], left=[i0, r0], right=[r0, i1]} : float32[64, 64]
    return(%p, %q)
  })";
  for (const char* target : {"x86-64-v4-bf16", "x86-64-v4-amx"})
    EXPECT_THAT(FallbackOfGroup(JobFor(siblings, {target})), HasSubstr("a kernel to itself"));
}

TEST(CompileGroup, ARoutineSaysHowMuchWorkItHas) {
  const Compiled kernel = Compile(R"(graph {
    %0 = input() : float32[$0, 64]
    %1 = routine(%0) {arguments=[$0], name="sort", scratch=0, tasks=$0} : float32[$0, 64]
    return(%1)
  })");
  EXPECT_EQ(kernel->getWork().getInstructions().size(), 2);
}

}  // namespace
}  // namespace kiln::compiler
