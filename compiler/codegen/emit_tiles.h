#pragma once

#include <functional>

#include "compiler/codegen/emit_memory.h"

namespace kiln::compiler {

// Emits the instruction "tiles" (compiler/loop/dot_product.h) with AMX.
class TileEmitter {
 public:
  // ReadInWords must have been applied to the stage. Configures the tile registers at the builder's
  // position, which must be in the entry block.
  TileEmitter(llvm::IRBuilder<>& builder, MemoryEmitter& memory, const Stage& stage);

  // Returns how many of the stage's loops are outside the instruction.
  size_t level() const { return stage_.loops.size() - 4; }

  // These zero the accumulators, add one product of tiles to them, and store them in the stage's
  // buffer.
  void Clear();
  void Multiply(const IndexEmitter& scope);
  void Store(const IndexEmitter& scope);
  // Releases the tile registers. It must be the last of these calls in a kernel.
  void Release();

 private:
  void Call(const std::string& name, llvm::ArrayRef<llvm::Value*> operands);
  // Loads an operand into the register `tile`. Each row of the register holds one iteration of
  // `down`, from `first` on, and `across` runs along the row.
  void Load(int tile, const Scalar& operand, IndexEmitter scope, const Loop& down, int64_t first,
            const Loop& across);
  void EachAccumulator(const std::function<void(int tile, int down, int across)>& visit) const;

  llvm::IRBuilder<>& b_;
  MemoryEmitter& memory_;
  const Stage& stage_;
  const Loop& words_;
  const Loop& rows_;
  const Loop& vectors_;
  const Loop& lanes_;
  llvm::Value* staging_;  // Room for two registers.
};

}  // namespace kiln::compiler
