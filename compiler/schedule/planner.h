// What the scheduling rules work with.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "compiler/loop/target.h"
#include "compiler/schedule/decisions.h"
#include "compiler/schedule/schedule.h"

namespace kiln {

using Names = std::vector<std::string>;

// Applies steps to a kernel and records them. Simplification drops loops of one iteration from the
// stages that take them over, so a loop that a stage does not have is passed over.
class Planner {
 public:
  Planner(Kernel& kernel, const Target& target, Decisions* decisions = nullptr)
      : kernel_(kernel), target_(target), decisions_(decisions) {}

  const Kernel& kernel() const { return kernel_; }
  const Target& target() const { return target_; }
  const Schedule& schedule() const { return schedule_; }

  // `by_rule`, unless tuning tries another of the options. None of them may change the result.
  int64_t Decide(const std::string& name, int64_t by_rule, std::vector<int64_t> options) const {
    return decisions_ == nullptr ? by_rule : decisions_->Make(name, by_rule, std::move(options));
  }
  bool Whether(const std::string& name, bool by_rule) const {
    return Decide(name, by_rule ? 1 : 0, {0, 1}) == 1;
  }

  void Do(Primitive primitive, const std::string& stage, Names names = {}, int64_t amount = 0);
  // Returns the outer and the inner loop.
  std::pair<std::string, std::string> Split(const std::string& stage, const std::string& loop,
                                            int64_t factor);
  // Of one or more adjacent loops.
  std::string Fuse(const std::string& stage, const Names& loops);
  void Reorder(const std::string& stage, Names order);
  void Mark(Primitive mode, const std::string& stage, const Names& loops);
  // Returns the name of the stage that the step adds.
  std::string AddStage(Primitive primitive, const std::string& stage, Names names = {});

  Names LoopsOf(const std::string& stage, bool reducing = false) const;
  Expr ExtentOf(const std::string& stage, const std::string& loop) const;
  // The product of extents, with a guess for those known only at run time.
  int64_t Estimate(const std::string& stage, const Names& loops) const;
  // The lanes to use for `loop`: a register of the stage's widest type, or fewer if it is short.
  int64_t LanesFor(const std::string& stage, int64_t extent) const;
  // The offsets of the stage's store and loads, and every other index expression in it.
  Exprs AddressesOf(const std::string& stage) const;

  // Orders the loops of a stage as its buffer is laid out.
  void FollowLayout(const std::string& stage);
  // Splits the stage's loops until no expression of `addresses` divides one of them.
  void SplitAtDivisions(const std::string& stage, const std::function<Exprs()>& addresses);
  // Fuses neighbours among `loops` where every address runs on evenly. Returns what is left.
  Names Collapse(const std::string& stage, const Names& loops);
  // Makes the leading `loops` of the output stage its tasks, if the kernel is worth sharing out.
  void Parallelize(const std::string& stage, const Names& loops);

 private:
  std::string FreshName(const char* prefix) { return Cat(prefix, fresh_++); }
  bool SplitOneDivision(const std::string& stage, const Expr& address);

  Kernel& kernel_;
  const Target& target_;
  Decisions* decisions_;
  Schedule schedule_;
  int fresh_ = 0;
};

// The stages that write local buffers.
Names LocalStages(const Kernel& kernel);
// The output's loops that say which row it is in: those that its reads of reductions depend on.
Names RowLoops(const Planner& p, const std::string& out);
// Roughly the instructions that one iteration of the stage takes.
int64_t CostOf(const Stage& stage);
bool HasUnitStride(const Expr& offset, const std::string& loop);
Names Concatenated(std::initializer_list<Names> lists);
Names Without(Names names, const Names& unwanted);

}  // namespace kiln
