#include "compiler/schedule/gpu_rules.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <ranges>
#include <variant>

#include "compiler/loop/grid.h"
#include "compiler/loop/verify_kernel.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/gpu_planner.h"
#include "compiler/schedule/gpu_products.h"
#include "compiler/schedule/tile_shape.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kThreads = 128;
constexpr int64_t kLargestTeam = 512;
constexpr int64_t kWarp = 32;
// This many neighbouring threads, each reading a chunk, use a whole cache line.
constexpr int64_t kMinTeamAlongMemory = 8;
// This many threads saturate a multiprocessor's share of the memory bandwidth.
constexpr int64_t kBusyThreads = 1024;
constexpr int64_t kChunksPerThread = 4;
constexpr int64_t kMaxUnrolledGpuTaps = 25;
constexpr int64_t kMinLengthForTeam = 32;

int64_t PowerOfTwoFrom(int64_t least) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(least));
}

bool FillsTheGpu(const Planner& p, int64_t threads) {
  return threads >= p.target().multiprocessors * kBusyThreads;
}

int64_t ThreadsOfBlock(const Planner& p) {
  return p.Decide("threads", kThreads, PowersOfTwo(kWarp, kLargestTeam));
}

void ScheduleGpuMap(Planner& p, const std::string& out) {
  p.SplitAtDivisions(out, [&] { return p.AddressesOf(out); });
  const Names loops = VectorizeChunks(p, out, p.Collapse(out, p.LoopsOf(out)));
  const int64_t threads = ThreadsOfBlock(p);
  p.Do(Primitive::kThreads, out, {}, threads);
  if (loops.empty()) return;
  const int64_t turns =
      p.Decide("turns", FillsTheGpu(p, p.Estimate(out, loops) / 8) ? kChunksPerThread : 1,
               PowersOfTwo(1, 2 * kChunksPerThread));
  const auto [blocks, within] = p.Split(out, p.Fuse(out, loops), turns * threads);
  p.Do(Primitive::kParallel, out, {blocks});
  SpreadOverTeam(p, out, {within}, threads);
}

// Schedules reductions and windows. Each row goes to a team, which may be one thread or a whole
// block.
class RowScheduler {
 public:
  RowScheduler(Planner& p, const std::string& out)
      : p_(p), out_(out), stages_(LocalStages(p.kernel())) {}

  void Run() {
    const bool is_anchor = stages_.size() == 1 && IsTileable(p_, stages_[0], out_);
    if (is_anchor) p_.SplitAtDivisions(out_, [&] { return OffsetsOf(p_, stages_[0], out_); });
    rows_ = RowLoops(p_, out_);
    within_ = Without(p_.LoopsOf(out_), rows_);
    for (const std::string& stage : stages_) {
      length_ = std::max(length_, p_.Estimate(stage, p_.LoopsOf(stage, true)));
      combines_ &= IsCombiner(p_.kernel().stage(stage).assignments[0].combiner);
    }
    const bool across = !rows_.empty() && rows_.back() == p_.LoopsOf(out_).back() &&
                        p_.Whether("rows_as_lanes", !ReadsAlong());
    if (is_anchor) PackWeights(across);
    across ? ScheduleAcross() : ScheduleAlong();
  }

 private:
  // Whether a reduction runs along the memory of the input that it reads the most of.
  bool ReadsAlong() const {
    std::pair<int64_t, bool> largest;
    for (const std::string& name : stages_) {
      const Stage& stage = p_.kernel().stage(name);
      for (const Scalar& load : stage.Loads()) {
        if (p_.kernel().buffer(load->name).role != Buffer::Role::kInput) continue;
        const Expr offset = p_.kernel().OffsetOf(stage, *load);
        std::pair<int64_t, bool> own = {1, false};
        for (const Loop& loop : stage.loops) {
          if (offset.Uses(loop.name)) own.first *= p_.Estimate(name, {loop.name});
          own.second |= loop.reduces && HasUnitStride(offset, loop.name);
        }
        largest = std::max(largest, own);
      }
    }
    return largest.second;
  }

  void PackWeights(bool across) {
    const std::string& anchor = stages_[0];
    const Names reducing = p_.LoopsOf(anchor, true);
    if (reducing.empty()) return;
    if (across) p_.Reorder(anchor, Concatenated({reducing, p_.LoopsOf(anchor)}));
    for (const Operand& operand : OperandsOf(p_, anchor, out_)) {
      if (!HasUnitStride(operand.offset, across ? rows_.back() : reducing.back()))
        PackWeight(p_, anchor, operand.buffer);
    }
  }

  // Distributes the rows over blocks and teams, and moves the reductions inside those loops.
  void GiveRowsTo(int64_t team) {
    const int64_t threads = team > kWarp || rows_.empty() ? team : ThreadsOfBlock(p_);
    p_.Do(Primitive::kThreads, out_, {}, threads);
    if (rows_.empty()) return;
    std::string blocks = p_.Fuse(out_, rows_);
    std::string host = blocks;
    if (threads > team) {
      std::tie(blocks, host) = p_.Split(out_, blocks, threads / team);
      p_.Do(Primitive::kBind, out_, {host, "team"});
    }
    p_.Do(Primitive::kParallel, out_, {blocks});
    for (const std::string& stage : stages_ | std::views::reverse)
      p_.Do(Primitive::kComputeAt, stage, {out_, host});
  }

  int64_t DecideTeam(int64_t by_rule) const {
    return p_.Decide("team", by_rule,
                     PowersOfTwo(1, combines_ ? std::min(length_, kLargestTeam) : 1));
  }

  int64_t TeamAlong() const {
    const Names reducing = p_.LoopsOf(stages_[0], true);
    if (!combines_ || reducing.empty()) return 1;
    const int64_t chunks = DivideUp(length_, ChunkOf(p_, stages_[0], reducing.back()));
    const bool many = FillsTheGpu(p_, p_.Estimate(out_, rows_) * chunks / kChunksPerThread);
    const int64_t team = std::max(DivideUp(chunks, many ? kChunksPerThread : 1),
                                  std::min(chunks, kMinTeamAlongMemory));
    // Rows of an open length, if there may be many, tend to be short.
    const auto is_open = [&](const std::string& stage, const Names& loops) {
      return std::ranges::any_of(
          loops, [&](const std::string& loop) { return !p_.ExtentOf(stage, loop).is_constant(); });
    };
    if (is_open(stages_[0], reducing))
      return is_open(out_, rows_) || many ? kWarp : kLargestTeam / 2;
    return std::min(PowerOfTwoFrom(team), kLargestTeam);
  }

  // Neighbouring threads read neighbouring chunks of one row.
  void ScheduleAlong() {
    const int64_t team = DecideTeam(TeamAlong());
    p_.Reorder(out_, Concatenated({rows_, within_}));
    GiveRowsTo(team);
    for (const std::string& stage : stages_) ReduceOverTeam(p_, stage, team);
    MapOverTeam(p_, out_, within_, team);
  }

  int64_t TeamAcross() const {
    int64_t team = 1;
    while (combines_ && length_ >= kMinLengthForTeam && team < kLargestTeam &&
           2 * team * kChunksPerThread <= length_ &&
           !FillsTheGpu(p_, 4 * team * p_.Estimate(out_, rows_)))
      team *= 2;
    return team;
  }

  // A chunk holds one element of each of several rows. Where there is enough work, a thread also
  // takes two neighbouring windows, which share their loads.
  void ScheduleAcross() {
    Names inside;
    if (const int64_t lanes = ChunkOf(p_, out_, rows_.back()); lanes > 1)
      std::tie(rows_.back(), inside.emplace_back()) = p_.Split(out_, rows_.back(), lanes);
    const Names lanes = inside;
    const int64_t team = DecideTeam(TeamAcross());
    if (team == 1 && within_.empty() && rows_.size() > 1) {
      const bool pays = length_ <= kMaxUnrolledGpuTaps && FillsTheGpu(p_, p_.Estimate(out_, rows_));
      std::string& neighbours = rows_[rows_.size() - 2];
      if (const int64_t count = p_.Decide("windows", pays ? 2 : 1, {1, 2, 4}); count > 1)
        std::tie(neighbours, *inside.emplace(inside.begin())) = p_.Split(out_, neighbours, count);
    }
    p_.Reorder(out_, Concatenated({rows_, within_, inside}));
    GiveRowsTo(team);
    for (const std::string& stage : Concatenated({stages_, {out_}})) {
      const Names loops = stage == out_ ? within_ : p_.LoopsOf(stage, true);
      p_.Reorder(stage, Concatenated({loops, inside}));
      p_.Mark(Primitive::kUnroll, stage, Without(inside, lanes));
      p_.Mark(Primitive::kVectorize, stage, lanes);
      team > 1 ? SpreadOverTeam(p_, stage, loops, team) : UnrollTaps(stage, loops);
    }
  }

  void UnrollTaps(const std::string& stage, const Names& loops) {
    int64_t taps = 1;
    for (const std::string& loop : loops | std::views::reverse) {
      taps *= p_.Estimate(stage, {loop});
      if (taps <= kMaxUnrolledGpuTaps) p_.Mark(Primitive::kUnroll, stage, {loop});
    }
  }

  Planner& p_;
  const std::string& out_;
  Names stages_;
  Names rows_;
  Names within_;
  int64_t length_ = 1;
  bool combines_ = true;  // Whether threads can share every reduction.
};

// Declines a kernel with an ordered stage or an empty loop, which only the single-block rule
// handles.
std::optional<Declined> DeclineIrregular(const Kernel& kernel) {
  for (const Stage& stage : kernel.stages) {
    if (!stage.ordered_name.empty())
      return Declined{"it updates a buffer in order, so it runs in one block", true};
    if (std::ranges::count(stage.loops, Expr(0), &Loop::extent) > 0)
      return Declined{"one of its loops is empty"};
  }
  return std::nullopt;
}

std::optional<Declined> ScheduleProducts(Planner& p, bool tf32) {
  if (std::optional<Declined> declined = DeclineIrregular(p.kernel())) return declined;
  return TileProducts(p, tf32);
}

std::optional<Declined> ScheduleOverGrid(Planner& p) {
  if (std::optional<Declined> declined = DeclineIrregular(p.kernel())) return declined;
  InlineAllBut(p, {});
  const std::string out = p.kernel().stages.back().name();
  p.FollowLayout(out);
  LocalStages(p.kernel()).empty() ? ScheduleGpuMap(p, out) : RowScheduler(p, out).Run();
  return std::nullopt;
}

// The rule of last resort: one block runs the stages in turn, with a barrier after each.
std::optional<Declined> ScheduleInOneBlock(Planner& p) {
  p.Do(Primitive::kThreads, p.kernel().stages.back().name(), {}, kLargestTeam / 2);
  for (const Stage& stage : std::vector(p.kernel().stages)) {
    Names loops = p.LoopsOf(stage.name());
    if (!stage.ordered_name.empty()) {
      std::erase_if(loops, [&](const std::string& loop) { return !IsIndependent(stage, loop); });
      const auto extent = [&](const std::string& loop) { return p.Estimate(stage.name(), {loop}); };
      if (!loops.empty()) loops = {std::ranges::max(loops | std::views::reverse, {}, extent)};
    }
    if (!loops.empty())
      p.Do(Primitive::kBind, stage.name(), {p.Fuse(stage.name(), loops), "thread"});
  }
  return std::nullopt;
}

using Rule = std::function<std::optional<Declined>(Planner&)>;

// Changes the kernel only if the rule applies and a GPU can run the result.
std::variant<Schedule, Declined> TryRule(const Rule& rule, Kernel& kernel, const Target& target,
                                         Decisions& decisions) {
  Kernel trial = kernel;
  Planner p(trial, target, decisions);
  if (std::optional<Declined> declined = rule(p)) return *declined;
  for (const Stage& stage : std::vector(trial.stages)) {
    if (trial.BufferOf(stage).role == Buffer::Role::kStatus && !stage.loops.empty())
      p.Do(Primitive::kBind, stage.name(),
           {p.Fuse(stage.name(), p.LoopsOf(stage.name(), true)), "thread"});
  }
  VerifyKernel(trial);
  if (const std::optional<std::string> limit = LimitPassedOnGpu(trial))
    return Declined{*limit, true};
  kernel = std::move(trial);
  return p.schedule();
}

}  // namespace

RuleSchedule ScheduleForGpu(Kernel& kernel, const Target& target, bool tf32, Decisions& decisions) {
  const Rule products = [tf32](Planner& p) { return ScheduleProducts(p, tf32); };
  RuleSchedule result;
  for (const Rule& rule : {products, Rule(ScheduleOverGrid), Rule(ScheduleInOneBlock)}) {
    std::variant<Schedule, Declined> outcome = TryRule(rule, kernel, target, decisions);
    if (auto* steps = std::get_if<Schedule>(&outcome)) {
      result.steps = std::move(*steps);
      break;
    }
    const Declined& declined = std::get<Declined>(outcome);
    if (declined.slows_kernel && result.fallback.empty()) result.fallback = declined.reason;
  }
  return result;
}

bool CanTileOnGpu(const Kernel& kernel, const Target& target, bool tf32) try {
  Kernel trial = kernel;
  Decisions by_rule;
  const Rule products = [tf32](Planner& p) { return ScheduleProducts(p, tf32); };
  return std::holds_alternative<Schedule>(TryRule(products, trial, target, by_rule));
} catch (const Error& error) {
  throw AsFaultOfRules(error);
}

}  // namespace kiln::compiler
