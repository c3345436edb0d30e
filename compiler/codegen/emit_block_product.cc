#include "compiler/codegen/emit_block_product.h"

#include "compiler/codegen/emit_control.h"
#include "compiler/codegen/emit_part_product.h"
#include "compiler/codegen/nvvm.h"

namespace kiln::compiler {
namespace {

using llvm::Value;

// No loop can have these names.
constexpr const char* kThread = "#thread";
constexpr const char* kPass = "#pass";
constexpr const char* kStep = "#step";
constexpr const char* kLane = "#lane";

class BlockProductEmitter {
 public:
  BlockProductEmitter(llvm::IRBuilder<>& builder, GpuMemory& memory, const Kernel& kernel,
                      const Grid& grid, const Stage& stage)
      : b_(builder),
        memory_(memory),
        stage_(stage),
        product_(*BlockProductOf(stage.instruction, kernel, stage)),
        threads_(kernel.threads),
        steps_(CeilDiv(stage.loops[2].extent, product_.step())),
        lanes_(static_cast<int>(kGpuChunkBytes / product_.element_bytes())),
        ring_(memory.SharedAt(grid.workspaces.at(stage.name()))),
        result_(memory.SharedAt(grid.placements.at(stage.name()).offset.value())) {}

  void Run(IndexEmitter scope) {
    scope.Bind(kThread, threads_, ReadRegister(b_, "tid.x"));
    along_depth_ = {RunsAlongDepth(scope, 0), RunsAlongDepth(scope, 1)};
    PartProduct part(b_, product_, scope, Expr::Variable(kThread), along_depth_);
    const auto pass = [&](Value* number) {
      scope.Bind(kPass, product_.passes, number);
      part.Clear();
      SumSteps(scope, part);
      EmitBarrier(b_);
      AddUpSlices(scope, part, number);
    };
    product_.passes == 1
        ? pass(b_.getInt64(0))
        : EmitRepeat(b_, "pass", b_.getInt64(0), b_.getInt64(product_.passes), pass);
  }

 private:
  // Where one of a thread's chunks starts in its tile.
  struct Chunk {
    Expr position;
    Expr depth;
  };

  int64_t ChunksInLine(int side, bool along_depth) const {
    return (along_depth ? product_.step() : product_.tile[side]) / lanes_;
  }

  Chunk ChunkOf(int side, bool along_depth, int64_t first_line) const {
    const Expr thread = Expr::Variable(kThread);
    const Expr line = FloorDiv(thread, ChunksInLine(side, along_depth)) + first_line;
    const Expr within = Mod(thread, ChunksInLine(side, along_depth)) * lanes_;
    return along_depth ? Chunk{line, within} : Chunk{within, line};
  }

  // Returns the values of the stage's loop variables at the lanes of a chunk.
  Substitution VariablesAt(int side, bool along_depth, Chunk chunk) const {
    Expr& running = along_depth ? chunk.depth : chunk.position;
    running = running + Expr::Variable(kLane);
    if (side == 1) chunk.position = chunk.position + Expr::Variable(kPass) * product_.tile[1];
    return {{stage_.loops[side].name, chunk.position},
            {stage_.loops[2].name, chunk.depth + Expr::Variable(kStep) * product_.step()}};
  }

  // The lines of a tile follow its operand's memory. Bytes cannot be transposed when they are read.
  bool RunsAlongDepth(IndexEmitter scope, int side) const {
    scope.Bind(kPass, product_.passes, b_.getInt64(0));
    scope.Bind(kStep, steps_, b_.getInt64(0));
    scope.BindLanes(kLane, lanes_);
    const ScalarNode& load = *product_.factors[side].load;
    const auto follows = [&](bool along) {
      return memory_.RunsAlong(
          scope, load.name,
          Substitute(load.index, VariablesAt(side, along, ChunkOf(side, along, 0))));
    };
    return product_.element_bytes() == 1 || follows(true) || !follows(false);
  }

  std::array<Value*, 2> TilesIn(Value* slot) const {
    Value* left = b_.CreatePtrAdd(ring_, b_.CreateMul(slot, b_.getInt32(product_.StepBytes())));
    return {left, b_.CreatePtrAdd(left, b_.getInt64(product_.OperandBytes(0)))};
  }

  // Past the end of the depth both tiles get zeros. Other lines past an end are never read out.
  void CopyTile(const IndexEmitter& scope, const PartProduct& part, int side, Value* tile) {
    const bool along = along_depth_[side];
    const Factor& factor = product_.factors[side];
    const int64_t lines = along ? product_.tile[side] : product_.step();
    const int64_t at_once = threads_ / ChunksInLine(side, along);
    const Bounds needed = {{Expr::Variable(kThread), lines * ChunksInLine(side, along)}};
    EmitIf(b_, scope.EmitAll(scope.Sort(needed).uniform), [&] {
      for (int64_t line = 0; line < lines; line += at_once) {
        const Chunk chunk = ChunkOf(side, along, line);
        const Substitution variables = VariablesAt(side, along, chunk);
        Bounds bounds = {{variables.at(stage_.loops[2].name), stage_.loops[2].extent}};
        for (const Bound& bound : factor.bounds)
          bounds.push_back({Substitute(bound.index, variables), bound.extent});
        const Expr to = scope.Resolve(part.OffsetOf(side, chunk.position, chunk.depth));
        memory_.CopyChunk(scope, factor.load->name, Substitute(factor.load->index, variables),
                          bounds,
                          b_.CreatePtrAdd(b_.CreatePtrAdd(tile, scope.Emit(to - to.constant())),
                                          b_.getInt64(to.constant())));
      }
    });
  }

  // Each turn starts the copies of one step, into the slot that the last turn has finished with,
  // and multiplies the oldest step in the ring.
  void SumSteps(const IndexEmitter& scope, PartProduct& part) {
    Value* slot_variable = NewVariable(b_, b_.getInt32Ty(), "slot");
    b_.CreateStore(b_.getInt32(0), slot_variable);
    Value* steps = scope.Emit(steps_);
    Value* lead = b_.getInt64(product_.ring - 1);
    EmitRepeat(b_, "turn", b_.getInt64(0), b_.CreateAdd(steps, lead), [&](Value* turn) {
      Value* slot = b_.CreateLoad(b_.getInt32Ty(), slot_variable);
      Value* next = b_.CreateAdd(slot, b_.getInt32(1));
      next =
          b_.CreateSelect(b_.CreateICmpEQ(next, b_.getInt32(product_.ring)), b_.getInt32(0), next);
      b_.CreateStore(next, slot_variable);
      CallNvvm(b_, "cp.async.wait.group", {b_.getInt32(product_.ring - 2)});
      EmitBarrier(b_);
      EmitIf(b_, b_.CreateICmpULT(turn, steps), [&] {
        IndexEmitter inner = scope;
        inner.Bind(kStep, steps_, turn);
        inner.BindLanes(kLane, lanes_);
        const std::array<Value*, 2> tiles = TilesIn(slot);
        for (const int side : {0, 1}) CopyTile(inner, part, side, tiles[side]);
      });
      CallNvvm(b_, "cp.async.commit.group");
      EmitIf(b_, b_.CreateICmpUGE(turn, lead), [&] { part.Multiply(TilesIn(next)); });
    });
  }

  // Adds the slices' sums in a fixed order, so that results are reproducible.
  void AddUpSlices(const IndexEmitter& scope, PartProduct& part, Value* pass) {
    Value* result = b_.CreatePtrAdd(result_, b_.CreateMul(pass, b_.getInt64(4 * product_.tile[1])));
    if (product_.slices == 1) {
      part.Store(result, nullptr);
      return EmitBarrier(b_);
    }
    Value* own = scope.Emit(part.slice());
    EmitRepeat(b_, "slice", b_.getInt64(0), b_.getInt64(product_.slices), [&](Value* slice) {
      EmitIf(b_, b_.CreateICmpEQ(slice, own),
             [&] { part.Store(result, b_.CreateIsNotNull(slice)); });
      EmitBarrier(b_);
    });
  }

  llvm::IRBuilder<>& b_;
  GpuMemory& memory_;
  const Stage& stage_;
  BlockProduct product_;
  int64_t threads_;
  Expr steps_;
  int lanes_;
  Value* ring_;
  Value* result_;
  std::array<bool, 2> along_depth_ = {};
};

}  // namespace

void EmitBlockProduct(llvm::IRBuilder<>& builder, GpuMemory& memory, const Kernel& kernel,
                      const Grid& grid, const Stage& stage, const IndexEmitter& scope) {
  BlockProductEmitter(builder, memory, kernel, grid, stage).Run(scope);
}

}  // namespace kiln::compiler
