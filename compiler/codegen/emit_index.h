#pragma once

#include <llvm/IR/IRBuilder.h>

#include <map>
#include <optional>
#include <string>

#include "compiler/ir/ranges.h"
#include "compiler/loop/scalar.h"

namespace kiln {

// Knows the variables in scope while loops are emitted, and emits index expressions and conditions.
class IndexEmitter {
 public:
  // For a GPU it works in 32 bits where that is proved enough, and tests aligned vectors as a
  // whole.
  explicit IndexEmitter(llvm::IRBuilder<>& builder, bool for_gpu = false)
      : b_(builder), for_gpu_(for_gpu) {}

  // A copy of this object is a scope: bind in the copy, and drop it to leave.
  void BindSymbol(const std::string& name, llvm::Value* value) { values_[name] = {value, 0}; }
  // `value` is a vector if the variable differs from lane to lane.
  void Bind(const std::string& name, const Expr& extent, llvm::Value* value);
  void BindLanes(const std::string& name, int lanes);
  void Fix(const std::string& name, const Expr& extent, int64_t value);
  // In code emitted from here on, loops of this name stop after `count` iterations.
  void Shorten(const std::string& loop, int64_t count) { shortened_[loop] = count; }
  Expr TripsOf(const std::string& loop, const Expr& extent) const {
    return shortened_.contains(loop) ? shortened_.at(loop) : extent;
  }
  // Code emitted from here on runs only where these hold.
  void Assume(const Bounds& bounds);

  int lanes() const { return lanes_; }
  const Ranges& ranges() const { return ranges_; }
  // With unrolled variables replaced by their values.
  Expr Resolve(const Expr& expr) const { return ranges_.Simplify(Substitute(expr, fixed_)); }
  // How many real loops are outside the deepest one that `expr` depends on, that one included.
  int DepthOf(const Expr& expr) const;

  // These take resolved expressions.
  bool Varies(const Expr& expr) const;
  // The constant step from lane to lane, if there is one.
  std::optional<int64_t> LaneStride(const Expr& expr) const;
  Expr AtLane(const Expr& expr, int lane) const { return Substitute(expr, {{lane_name_, lane}}); }
  // An i64, or a vector of them if it varies. Outer variables are summed first, so they can be
  // hoisted.
  llvm::Value* Emit(const Expr& expr) const;

  // The bounds that are left to test at run time, resolved.
  struct Tests {
    bool never = false;
    Bounds uniform;
    Bounds varying;
    Bounds unresolved_uniform;

    Bounds All() const {
      Bounds all = uniform;
      all.insert(all.end(), varying.begin(), varying.end());
      return all;
    }
  };
  Tests Sort(const Bounds& bounds) const;
  // An i1, or a vector of them; null if there is nothing to test.
  llvm::Value* EmitAll(const Bounds& bounds) const;
  llvm::Value* Widen(llvm::Value* value) const {
    return value->getType()->isVectorTy() ? value : b_.CreateVectorSplat(lanes_, value);
  }

 private:
  struct Variable {
    llvm::Value* value;
    int depth;
  };

  Bound Normal(const Bound& bound) const;
  llvm::Value* Binary(llvm::Instruction::BinaryOps op, llvm::Value* x, llvm::Value* y) const;
  // No less than the magnitude of the value, or infinity if a step may need more than 32 bits.
  double Magnitude(const Expr& expr) const;
  double Magnitude(const Expr::Atom& atom) const;
  llvm::Value* Resized(llvm::Value* value, unsigned bits) const;
  llvm::Value* EmitIn(unsigned bits, const Expr& expr) const;
  llvm::Value* EmitAtom(unsigned bits, const Expr::Atom& atom) const;
  llvm::Value* EmitBound(const Bound& bound) const;

  llvm::IRBuilder<>& b_;
  bool for_gpu_;
  Ranges ranges_;
  Substitution fixed_;
  Substitution shortened_;
  std::map<std::string, Variable> values_;
  Bounds assumed_;
  std::string lane_name_;
  int lanes_ = 1;
  int depth_ = 0;
};

}  // namespace kiln
