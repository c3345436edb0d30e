#include "compiler/codegen/emit_transpose.h"

#include <vector>

namespace kiln::compiler {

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
  // Each round exchanges one bit of the row's number with the same bit of the lane's.
  for (int bit = 1; bit < side; bit *= 2) {
    std::vector<int> low(side);
    std::vector<int> high(side);
    for (int lane = 0; lane < side; ++lane) {
      low[lane] = (lane & bit) == 0 ? lane : side + lane - bit;
      high[lane] = low[lane] + bit;
    }
    for (int row = 0; row < side; ++row) {
      if ((row & bit) != 0) continue;
      llvm::Value* first = rows[row];
      rows[row] = b.CreateShuffleVector(first, rows[row + bit], low);
      rows[row + bit] = b.CreateShuffleVector(first, rows[row + bit], high);
    }
  }
  for (int row = 0; row < side; ++row)
    memory.Store(row_of(0, row), stage.name(), stage.index, {}, rows[row]);
}

}  // namespace kiln::compiler
