#pragma once

#include <llvm/IR/IRBuilder.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "compiler/ir/ranges.h"
#include "compiler/loop/scalar.h"

namespace kiln::compiler {

// Tracks the variables in scope while loops are emitted, and emits index expressions and
// conditions.
class IndexEmitter {
 public:
  // With `for_gpu`, it computes in 32 bits where that is proved to be enough, and tests the bounds
  // of an aligned vector as a whole.
  explicit IndexEmitter(llvm::IRBuilder<>& builder, bool for_gpu = false)
      : b_(builder), for_gpu_(for_gpu) {}

  // A copy of this object is a scope: bind in the copy, and drop it to leave.
  void BindSymbol(const std::string& name, llvm::Value* value) {
    values_[name] = {value, 0, b_.GetInsertBlock()};
  }
  // `value` is a vector if the variable differs from lane to lane.
  void Bind(const std::string& name, const Expr& extent, llvm::Value* value);
  // Makes `name` the variable of the vector loop, with the values 0 to `lanes` - 1.
  void BindLanes(const std::string& name, int lanes);
  // Gives the variable of an unrolled loop its constant value.
  void Fix(const std::string& name, const Expr& extent, int64_t value);
  // In code emitted from here on, loops of this name stop after `count` iterations.
  void Shorten(const std::string& loop, int64_t count) { shortened_[loop] = count; }
  Expr TripsOf(const std::string& loop, const Expr& extent) const {
    return shortened_.contains(loop) ? shortened_.at(loop) : extent;
  }
  // Declares that code emitted from here on runs only where `bounds` hold, so that they are not
  // tested again.
  void Assume(const Bounds& bounds);

  int lanes() const { return lanes_; }
  const Ranges& ranges() const { return ranges_; }
  // Returns `expr` simplified, with the variables of unrolled loops replaced by their values.
  Expr Resolve(const Expr& expr) const;
  // Returns `expr` simplified, with all its variables.
  Expr Simplify(const Expr& expr) const;
  // Returns the nesting depth of the innermost variable that `expr` uses, or 0 if it uses only
  // symbols. Unrolled loops do not count.
  int DepthOf(const Expr& expr) const;

  // Varies, LaneStride, AtLane and Emit take expressions that Resolve has returned. Varies returns
  // whether the value differs from lane to lane.
  bool Varies(const Expr& expr) const;
  // Returns the step from one lane to the next, or nothing if it is not constant.
  std::optional<int64_t> LaneStride(const Expr& expr) const;
  Expr AtLane(const Expr& expr, int lane) const { return Substitute(expr, {{lane_name_, lane}}); }
  // The values of an expression in the lanes, in groups that differ only by constants.
  struct LaneGroup {
    Expr base;
    std::vector<std::pair<int, int64_t>> members;  // A lane, and what it adds to the base.
    int64_t least;
    int64_t greatest;
  };
  // Returns nothing if the expression varies with data, or if there are more than `most` groups.
  std::optional<std::vector<LaneGroup>> GroupLanes(const Expr& expr, size_t most) const;
  // Returns a few bounds that are the same in every lane, and that hold exactly when `bounds` hold
  // in all lanes. Returns nothing if it finds none.
  std::optional<Bounds> InAllLanes(const Bounds& bounds) const;
  // Emits `expr` as an i64, or as a vector of them if it varies. The terms of outer loops are
  // summed first, so that LLVM can hoist them.
  llvm::Value* Emit(const Expr& expr) const;

  // The bounds that are left to test at run time, resolved.
  struct Tests {
    bool never = false;         // One of the bounds is proved to fail always.
    Bounds uniform;             // The same in every lane.
    Bounds varying;             // Different from lane to lane.
    Bounds unresolved_uniform;  // The uniform bounds as they were given.

    Bounds All() const {
      Bounds all = uniform;
      all.insert(all.end(), varying.begin(), varying.end());
      return all;
    }
  };
  // Drops the bounds that are proved or assumed to hold, and classifies the rest.
  Tests Sort(const Bounds& bounds) const;
  // Emits the conjunction of `bounds` as an i1 or a vector of them. Returns null if there are none.
  llvm::Value* EmitAll(const Bounds& bounds) const;
  llvm::Value* Widen(llvm::Value* value) const {
    return value->getType()->isVectorTy() ? value : b_.CreateVectorSplat(lanes_, value);
  }

 private:
  struct Division {
    llvm::Value* quotient;
    llvm::Value* remainder;
  };
  struct Variable {
    llvm::Value* value;
    int depth;
    llvm::BasicBlock* block;  // Where it was bound.
    // The divisions in that block whose innermost variable it is, by their text. Scopes share them.
    std::shared_ptr<std::map<std::string, Division>> divisions =
        std::make_shared<std::map<std::string, Division>>();
  };

  struct Verdict {
    Bound normal;
    bool always = false;
    bool never = false;
  };
  // An unrolled loop asks the same questions again and again, so scopes share the answers for as
  // long as they agree on the extents of their variables.
  struct Answers {
    Substitution extents;
    std::unordered_map<std::string, Expr> simplified;  // By text, and for Resolve by KeyOf.
    std::unordered_map<std::string, Verdict> verdicts;
  };

  void Declare(const std::string& name, const Expr& extent);
  // Returns the text of `expr`, with the values of the unrolled loops that it uses.
  std::string KeyOf(const Expr& expr) const;
  const Verdict& Judge(const Bound& given) const;
  Bound Normal(const Bound& bound) const;
  llvm::Value* Binary(llvm::Instruction::BinaryOps op, llvm::Value* x, llvm::Value* y) const;
  // Returns an upper bound on the absolute value, or infinity if computing it may need more than 32
  // bits.
  double Magnitude(const Expr& expr) const;
  double Magnitude(const Expr::Atom& atom) const;
  llvm::Value* Resized(llvm::Value* value, unsigned bits) const;
  llvm::Value* EmitIn(unsigned bits, const Expr& expr) const;
  llvm::Value* EmitAtom(unsigned bits, const Expr::Atom& atom) const;
  // Returns the variable in whose block a division can be shared, or null if there is none.
  const Variable* InnermostOf(const Expr::Atom& division) const;
  // Emits a division of scalars, unless it has been emitted already.
  Division EmitDivision(const Expr::Atom& division, const Variable& innermost) const;
  llvm::Value* EmitBound(const Bound& bound) const;

  llvm::IRBuilder<>& b_;
  bool for_gpu_;
  Ranges ranges_;
  std::shared_ptr<Answers> answers_ = std::make_shared<Answers>();
  Substitution fixed_;
  Substitution shortened_;
  std::map<std::string, Variable> values_;
  Bounds assumed_;
  std::string lane_name_;
  int lanes_ = 1;
  int depth_ = 0;
};

}  // namespace kiln::compiler
