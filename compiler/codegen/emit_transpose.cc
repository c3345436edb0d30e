#include "compiler/codegen/emit_transpose.h"

#include <tuple>

namespace kiln::compiler {
namespace {

constexpr size_t kLanesOfAnyShuffle = 16;

}  // namespace

std::pair<llvm::Value*, llvm::Value*> ExchangeLanes(llvm::IRBuilder<>& b, llvm::Value* first,
                                                    llvm::Value* second, int bit) {
  const auto side =
      static_cast<int>(llvm::cast<llvm::FixedVectorType>(first->getType())->getNumElements());
  std::vector<int> low(side);
  std::vector<int> high(side);
  for (int lane = 0; lane < side; ++lane) {
    low[lane] = (lane & bit) == 0 ? lane : side + lane - bit;
    high[lane] = low[lane] + bit;
  }
  return {b.CreateShuffleVector(first, second, low), b.CreateShuffleVector(first, second, high)};
}

void TransposeVectors(llvm::IRBuilder<>& b, std::vector<llvm::Value*>& rows) {
  for (int bit = 1; bit < std::ssize(rows); bit *= 2) {
    for (int row = 0; row < std::ssize(rows); ++row) {
      if ((row & bit) == 0)
        std::tie(rows[row], rows[row + bit]) = ExchangeLanes(b, rows[row], rows[row + bit], bit);
    }
    // A CPU with vectors this wide does any shuffle of two in one instruction. Without a fence,
    // LLVM would spend as long as on the rest of the kernel in looking for a way to combine the
    // rounds.
    if (rows.size() < kLanesOfAnyShuffle || !rows[0]->getType()->isFPOrFPVectorTy()) continue;
    for (llvm::Value*& row : rows) row = b.CreateArithmeticFence(row, row->getType());
  }
}

void EmitTranspose(llvm::IRBuilder<>& b, Memory& memory, const Stage& stage,
                   const IndexEmitter& scope) {
  const ScalarNode& load = *stage.assignments[0].value;
  const auto side = static_cast<int>(stage.loops[0].extent.value());
  const auto row_of = [&](size_t fixed, int row) {
    IndexEmitter at = scope;
    at.Fix(stage.loops[fixed].name, side, row);
    at.BindLanes(stage.loops[1 - fixed].name, side);
    return at;
  };
  std::vector<llvm::Value*> rows;
  for (int row = 0; row < side; ++row) {
    const IndexEmitter at = row_of(1, row);
    rows.push_back(at.Widen(memory.Load(at, load.name, load.index, {})));
  }
  TransposeVectors(b, rows);
  for (int row = 0; row < side; ++row)
    memory.Store(row_of(0, row), stage.name(), stage.index, {}, rows[row]);
}

}  // namespace kiln::compiler
