#pragma once

#include <map>
#include <string>

#include "compiler/codegen/emit_math.h"
#include "compiler/codegen/memory.h"

namespace kiln::compiler {

// Places a kernel's buffers on a CPU, and emits its loads and stores.
class MemoryEmitter : public Memory {
 public:
  // Emits the set-up at the builder's position, which must be in the entry block.
  MemoryEmitter(llvm::IRBuilder<>& builder, MathEmitter& math, const Kernel& kernel,
                const IndexEmitter& scope, llvm::Value* buffers, llvm::Value* scratch,
                llvm::Value* context);

  // Returns the scratch memory needed by the local buffers that are not on the stack.
  const Expr& scratch_bytes() const { return scratch_bytes_; }

  llvm::Value* Load(const IndexEmitter& scope, const std::string& buffer, const Exprs& index,
                    Bounds bounds) override;
  void Store(const IndexEmitter& scope, const std::string& buffer, const Exprs& index,
             const Bounds& bounds, llvm::Value* value) override;
  void Prefetch(const IndexEmitter& scope, const std::string& buffer, const Expr& offset) override;

  // Evenly spaced vectors in memory.
  struct Rows {
    llvm::Value* start;
    llvm::Value* stride;      // In bytes.
    llvm::Value* all_inside;  // Whether all rows are in bounds, or null if they always are.
  };
  // Locates the vectors that `count` iterations of `loop` access, from iteration `first` on.
  // Returns nothing unless they are contiguous, unmasked and evenly spaced.
  std::optional<Rows> EvenRows(IndexEmitter scope, const std::string& buffer, const Exprs& index,
                               const Bounds& bounds, const Loop& loop, int64_t first,
                               int64_t count);

 private:
  struct Place {
    const Buffer* buffer;
    ElementType stored;  // Local 16-bit floats are kept as float32.
    llvm::Value* base;
  };

  llvm::Value* Address(const IndexEmitter& scope, const Place& place, llvm::Value* base,
                       const Expr& offset);
  llvm::Value* BaseOrZeros(const IndexEmitter& scope, const Place& place,
                           const IndexEmitter::Tests& tests, Expr& offset);
  llvm::Value* Gather(const IndexEmitter& scope, const Place& place, const Expr& offset,
                      const IndexEmitter::Tests& tests);
  llvm::Value* GatherLanes(const IndexEmitter& scope, const Place& place, const Expr& offset,
                           llvm::Value* mask);
  void StoreLanes(const IndexEmitter& scope, const Place& place, const Expr& offset,
                  llvm::Value* mask, llvm::Value* value);
  llvm::Value* PlainLoad(const Place& place, llvm::Type* type, llvm::Value* address);
  llvm::Value* LoadUnder(llvm::Value* mask, const Place& place, llvm::Type* type,
                         llvm::Value* address);

  llvm::IRBuilder<>& b_;
  MathEmitter& math_;
  llvm::Value* zeros_;
  std::map<std::string, Place> places_;
  Expr scratch_bytes_;
};

}  // namespace kiln::compiler
