#pragma once

#include <functional>
#include <map>

#include "compiler/codegen/emit_math.h"
#include "compiler/codegen/memory.h"

namespace kiln {

// Emits the loops and the assignments of stages, with explicit vectors and with unrolled loops
// written out. A subclass says how a kind of machine shares out the work.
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

  // Emits the iterations of a parallel or bound loop that fall to one thread, or returns false.
  virtual bool Distribute(const Stage& stage, const Loop& loop, const IndexEmitter& scope,
                          const Iteration& iteration) = 0;

  virtual void EmitStage(const Stage& stage, const IndexEmitter& scope) {
    EmitLevel(stage, 0, scope, Phase::kMain);
  }
  // What is inside the first `level` loops of the stage and their guards.
  virtual void EmitInside(const Stage& stage, size_t level, const IndexEmitter& scope, Phase phase,
                          const Bounds& masks);
  virtual void EmitAssignments(const Stage& stage, IndexEmitter scope, Phase phase,
                               const Bounds& masks);

  void EmitGuests(const Stage& host, const std::string& loop, const IndexEmitter& scope);
  void EmitLoop(const Stage& stage, size_t level, const IndexEmitter& scope, Phase phase);

  const Kernel& kernel_;
  const Target& target_;
  llvm::IRBuilder<>& b_;
  MathEmitter& math_;
  Memory& memory_;

 private:
  using Memo = std::map<const ScalarNode*, llvm::Value*>;

  void EmitLevel(const Stage& stage, size_t level, IndexEmitter scope, Phase phase);
  // Chooses among the tails of the next loop, from `tail` on.
  void EmitVersions(const Stage& stage, size_t level, const IndexEmitter& scope, Phase phase,
                    const Bounds& masks, size_t tail);
  // Where masks are dear, whole vectors get code of their own without them.
  void EmitTail(const Stage& stage, const IndexEmitter& scope, Phase phase, const Bounds& masks);
  llvm::Value* Update(const Stage& stage, const Assignment& assignment, const IndexEmitter& scope,
                      const Bounds& masks, Memo& memo);
  llvm::Value* Emit(const Scalar& scalar, const IndexEmitter& scope, Memo& memo);
  llvm::Value* EmitOnce(const ScalarNode& node, const IndexEmitter& scope, Memo& memo);
  llvm::Value* EmitGuard(const ScalarNode& guard, const IndexEmitter& scope, Memo& memo);
  llvm::Value* EmitLet(const ScalarNode& let, const IndexEmitter& scope, Memo& memo);
  void BindPick(const Pick& pick, IndexEmitter& scope, Memo& memo);
};

}  // namespace kiln
