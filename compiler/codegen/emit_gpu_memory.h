#pragma once

#include <map>

#include "compiler/codegen/emit_math.h"
#include "compiler/codegen/memory.h"
#include "compiler/loop/grid.h"

namespace kiln {

// Loads and stores on a GPU. Every buffer is aligned to 16 bytes, and a vector that is aligned too
// and wholly inside or outside moves in one instruction. Any other moves lane by lane.
class GpuMemory : public Memory {
 public:
  // `scratch` is that of this block.
  GpuMemory(llvm::IRBuilder<>& builder, MathEmitter& math, const Kernel& kernel, const Grid& grid,
            const IndexEmitter& scope, llvm::Value* scratch);

  llvm::Value* Load(const IndexEmitter& scope, const std::string& buffer, const Exprs& index,
                    Bounds bounds) override;
  void Store(const IndexEmitter& scope, const std::string& buffer, const Exprs& index,
             const Bounds& bounds, llvm::Value* value) override;

  // Whether the lanes are neighbours in memory.
  bool RunsAlong(const IndexEmitter& scope, const std::string& buffer, const Exprs& index) const;
  // Stores a load's 16 bytes at `to` in shared memory, as the buffer's own type. The copy may be
  // asynchronous.
  void CopyChunk(const IndexEmitter& scope, const std::string& buffer, const Exprs& index,
                 const Bounds& bounds, llvm::Value* to);
  llvm::Value* SharedAt(int64_t offset) const;

 private:
  struct Place {
    const Buffer* buffer;
    TensorType stored;
    llvm::Value* base;
  };
  struct Access {
    const Place& place;
    IndexEmitter::Tests tests;
    Expr offset;
    int lanes;  // That move at once, or 0 if each goes alone.
  };

  Access Locate(const IndexEmitter& scope, const std::string& buffer, const Exprs& index,
                const Bounds& bounds) const;
  llvm::Value* Address(const IndexEmitter& scope, const Place& place, const Expr& offset);
  // Calls `move` with the address and the condition, which may be null, of each lane.
  void EachLane(const IndexEmitter& scope, const Access& access,
                const std::function<void(int, llvm::Value*, llvm::Value*)>& move);
  llvm::Value* Read(const Place& place, int lanes, llvm::Value* address, llvm::Value* condition);

  llvm::IRBuilder<>& b_;
  MathEmitter& math_;
  llvm::Value* shared_;
  llvm::Value* zeros_;
  std::map<std::string, Place> places_;
};

}  // namespace kiln
