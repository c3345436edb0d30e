// The Planner, through which the scheduling rules inspect and change a kernel, and their shared
// helpers.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "compiler/loop/cost.h"
#include "compiler/loop/target.h"
#include "compiler/schedule/decisions.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/tile_shape.h"

namespace kiln::compiler {

using Names = std::vector<std::string>;

// Why a rule does not apply to a kernel. A rule returns this, or nothing if it has scheduled the
// kernel. It throws only when one of its own steps fails.
struct Declined {
  std::string reason;
  // Whether the rule is the fast way for such a kernel, so that the next rule gives slower code.
  bool slows_kernel = false;
};

// Applies steps to a kernel and records them as a schedule. The kernel, the target and the
// decisions must outlive the planner.
//
// Simplification drops loops of one iteration from the stages that take them over, so Reorder and
// Mark ignore any loop that the stage does not have.
class Planner {
 public:
  Planner(Kernel& kernel, const Target& target, Decisions& decisions)
      : kernel_(kernel), target_(target), decisions_(decisions) {}

  const Kernel& kernel() const { return kernel_; }
  const Target& target() const { return target_; }
  const Schedule& schedule() const { return schedule_; }
  Decisions& decisions() const { return decisions_; }

  // Returns `by_rule`, unless tuning is trying another of the options. No option may change what
  // the kernel computes.
  int64_t Decide(const std::string& name, int64_t by_rule, std::vector<int64_t> options) const {
    return decisions_.Make(name, by_rule, std::move(options));
  }
  bool Whether(const std::string& name, bool by_rule) const {
    return decisions_.Whether(name, by_rule);
  }

  // Applies one step and records it. Throws an invalid-input error if it does not apply.
  void Do(Primitive primitive, const std::string& stage, Names names = {}, const Expr& amount = 0);
  // Returns the outer and the inner loop.
  std::pair<std::string, std::string> Split(const std::string& stage, const std::string& loop,
                                            const Expr& factor);
  // Fuses one or more adjacent loops, and returns the name of the resulting loop.
  std::string Fuse(const std::string& stage, const Names& loops);
  void Reorder(const std::string& stage, Names order);
  // Applies a step that sets a loop's mode, such as kUnroll, to each of `loops`.
  void Mark(Primitive mode, const std::string& stage, const Names& loops);
  // Applies a step that adds a stage, and returns the name of the new stage.
  std::string AddStage(Primitive primitive, const std::string& stage, Names names = {});

  // Returns the stage's loops that do not reduce or, with `reducing`, those that do.
  Names LoopsOf(const std::string& stage, bool reducing = false) const;
  Expr ExtentOf(const std::string& stage, const std::string& loop) const;
  Exprs ExtentsOf(const std::string& stage, const Names& loops) const;
  // Returns the product of the loops' extents, with a guess for those known only at run time.
  int64_t Estimate(const std::string& stage, const Names& loops) const;
  // Returns how many lanes to use for a loop of `extent` iterations: as many of the stage's widest
  // type as fill a register, or fewer if the loop is short.
  int64_t LanesFor(const std::string& stage, int64_t extent) const;
  // Returns the offsets of the stage's store and loads, and every other index expression in it.
  Exprs AddressesOf(const std::string& stage) const;

  // Orders the loops of a stage as its buffer is laid out.
  void FollowLayout(const std::string& stage);
  // Splits the stage's loops until no expression of `addresses` divides one of them.
  void SplitAtDivisions(const std::string& stage, const std::function<Exprs()>& addresses);
  // Fuses each pair of neighbours among `loops` across which every address keeps a constant stride.
  // Returns the loops that remain.
  Names Collapse(const std::string& stage, const Names& loops);
  // Fuses the leading `loops` of the output stage into its parallel loop, if the kernel has enough
  // work to gain from several threads. It leaves a stage that runs inside another as it is.
  void Parallelize(const std::string& stage, const Names& loops);

 private:
  std::string FreshName(const char* prefix) { return Cat(prefix, fresh_++); }
  bool SplitOneDivision(const std::string& stage, const Expr& address);

  Kernel& kernel_;
  const Target& target_;
  Decisions& decisions_;
  Schedule schedule_;
  int fresh_ = 0;
};

// A primitive that refuses a step throws an invalid-input error. When the step came from the rules,
// the fault is Kiln's, so this turns such an error into an internal one. It returns other errors
// unchanged.
Error AsFaultOfRules(const Error& error);

// Returns the stages that write local buffers.
Names LocalStages(const Kernel& kernel);
// Returns the loops of the output stage that select a row: those on which its reads of reductions
// depend.
Names RowLoops(const Planner& p, const std::string& out);
bool HasUnitStride(const Expr& offset, const std::string& loop);
Names Concatenated(std::initializer_list<Names> lists);
Names Without(Names names, const Names& unwanted);

}  // namespace kiln::compiler
