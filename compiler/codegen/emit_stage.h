#pragma once

#include <functional>
#include <map>

#include "compiler/codegen/emit_math.h"
#include "compiler/codegen/memory.h"
#include "compiler/loop/interior.h"

namespace kiln::compiler {

// Emits the loops and the assignments of stages, with explicit vectors and with unrolled loops
// written out. A subclass decides how its kind of machine divides the work among threads.
class StageEmitter {
 public:
  StageEmitter(const Kernel& kernel, const Target& target, llvm::IRBuilder<>& builder,
               MathEmitter& math, Memory& memory)
      : kernel_(kernel), target_(target), b_(builder), math_(math), memory_(memory) {}
  virtual ~StageEmitter() = default;

 protected:
  // A reduction's loops are walked twice: once for the initial values, without the reducing ones.
  enum class Phase : uint8_t { kInitial, kMain };
  using Iteration = std::function<void(llvm::Value* counter)>;

  // If the machine divides this loop among threads, emits the iterations that fall to one thread
  // and returns true. Otherwise it emits nothing and returns false.
  virtual bool Distribute(const Stage& stage, const Loop& loop, const IndexEmitter& scope,
                          const Iteration& iteration) = 0;

  virtual void EmitStage(const Stage& stage, const IndexEmitter& scope) {
    EmitLevel(stage, 0, scope, Phase::kMain);
  }
  // Emits what is inside the first `level` loops of the stage and their guards.
  virtual void EmitInside(const Stage& stage, size_t level, const IndexEmitter& scope, Phase phase,
                          const Bounds& masks);
  virtual void EmitAssignments(const Stage& stage, IndexEmitter scope, Phase phase,
                               const Bounds& masks);

  // Emits the prefetches and the nested stages that run at `loop` of `host`.
  void EmitGuests(const Stage& host, const std::string& loop, const IndexEmitter& scope);
  void EmitLoop(const Stage& stage, size_t level, const IndexEmitter& scope, Phase phase);
  // Calls `emit` for the loops from `level` on. If the stage has an interior there, this calls it
  // twice, on the two sides of the interior's test.
  void EmitInteriorOrEdge(const Stage& stage, size_t level, const IndexEmitter& scope,
                          const std::function<void(const Stage&, const IndexEmitter&)>& emit);

  const Kernel& kernel_;
  const Target& target_;
  llvm::IRBuilder<>& b_;
  MathEmitter& math_;
  Memory& memory_;

 private:
  using Memo = std::map<const ScalarNode*, llvm::Value*>;

  void EmitLevel(const Stage& stage, size_t level, IndexEmitter scope, Phase phase);
  // Emits a run-time choice among the full loop at `level` and its tails, from number `tail` on.
  void EmitVersions(const Stage& stage, size_t level, const IndexEmitter& scope, Phase phase,
                    const Bounds& masks, size_t tail);
  // Emits the assignments. If masks are expensive on the target, full vectors get an unmasked copy
  // of the code.
  void EmitTail(const Stage& stage, const IndexEmitter& scope, Phase phase, const Bounds& masks);
  llvm::Value* Update(const Stage& stage, const Assignment& assignment, const IndexEmitter& scope,
                      const Bounds& masks, Memo& memo);
  llvm::Value* Emit(const Scalar& scalar, const IndexEmitter& scope, Memo& memo);
  llvm::Value* EmitOnce(const ScalarNode& node, const IndexEmitter& scope, Memo& memo);
  llvm::Value* EmitGuard(const ScalarNode& guard, const IndexEmitter& scope, Memo& memo);
  // Emits a guard between two computed values, as in a concatenation, so that a vector computes
  // only the sides that it takes lanes from.
  llvm::Value* EmitSides(const ScalarNode& guard, const IndexEmitter& scope,
                         const IndexEmitter::Tests& tests, const Memo& memo);
  llvm::Value* EmitLet(const ScalarNode& let, const IndexEmitter& scope, Memo& memo);
  void BindPick(const Pick& pick, IndexEmitter& scope, Memo& memo);

  std::map<const Stage*, std::optional<Interior>> interiors_;
};

}  // namespace kiln::compiler
