#pragma once

#include <functional>

#include "compiler/codegen/emit_memory.h"

namespace kiln {

// Emits the instruction "tiles" (compiler/loop/dot_product.h) with AMX.
class TileEmitter {
 public:
  // ReadInWords has been over the stage. Sets the registers up at the builder's position, which
  // must be in the entry block.
  TileEmitter(llvm::IRBuilder<>& builder, MemoryEmitter& memory, const Stage& stage);

  // How many of the stage's loops are outside the instruction.
  size_t level() const { return stage_.loops.size() - 4; }

  void Clear();
  void Multiply(const IndexEmitter& scope);
  void Store(const IndexEmitter& scope);
  void Release();

 private:
  void Call(const std::string& name, llvm::ArrayRef<llvm::Value*> operands);
  // Row `first` and those after it go down the register, and `across` goes along its rows.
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

}  // namespace kiln
