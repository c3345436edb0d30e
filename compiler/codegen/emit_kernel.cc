#include "compiler/codegen/emit_kernel.h"

#include <llvm/IR/Module.h>

#include <map>
#include <span>

#include "compiler/codegen/emit_control.h"
#include "compiler/codegen/emit_memory.h"
#include "compiler/codegen/emit_stage.h"
#include "compiler/codegen/emit_tiles.h"
#include "compiler/codegen/emit_transpose.h"
#include "compiler/codegen/interleave.h"
#include "compiler/loop/cost.h"
#include "compiler/loop/dot_product.h"
#include "compiler/loop/factors.h"
#include "compiler/loop/first_task.h"
#include "compiler/loop/transpose.h"
#include "protocol/bundle/kernel_abi.h"

namespace kiln::compiler {
namespace {

using llvm::Value;

constexpr int64_t kMinSkippedSteps = 64;
constexpr size_t kInterleavedVectors = 6;

// Emits a kernel that passes its tasks on to a routine, with the routine's buffers and arguments in
// place of its own.
void EmitCall(llvm::IRBuilder<>& b, const Call& call, const IndexEmitter& scope) {
  llvm::Function* function = b.GetInsertBlock()->getParent();
  const auto element = [&](Value* array, int64_t index) {
    return b.CreatePtrAdd(array, b.getInt64(8 * index));
  };
  const auto array_of = [&](const std::vector<Value*>& values) {
    Value* array = b.CreateAlloca(llvm::ArrayType::get(b.getInt64Ty(), values.size()));
    for (int64_t i = 0; i < std::ssize(values); ++i) b.CreateStore(values[i], element(array, i));
    return array;
  };
  std::vector<Value*> buffers;
  for (const int64_t operand : call.operands)
    buffers.push_back(b.CreateLoad(b.getPtrTy(), element(function->getArg(kBuffers), operand)));
  std::vector<Value*> arguments;
  for (const Expr& argument : call.arguments) arguments.push_back(scope.Emit(argument));
  Value* routines = b.CreatePtrAdd(function->getArg(kContext),
                                   b.getInt64(offsetof(protocol::KernelContext, routines)));
  Value* routine = b.CreateLoad(
      b.getPtrTy(), element(routines, std::ranges::find(protocol::kRoutines, call.routine) -
                                          protocol::kRoutines.begin()));
  b.CreateRet(
      b.CreateCall(function->getFunctionType(), routine,
                   {array_of(buffers), array_of(arguments), function->getArg(kScratch),
                    function->getArg(kBegin), function->getArg(kEnd), function->getArg(kContext)}));
}

class KernelEmitter : public StageEmitter {
 public:
  KernelEmitter(const Kernel& kernel, const Target& target, llvm::IRBuilder<>& builder,
                MathEmitter& math, MemoryEmitter& memory)
      : StageEmitter(kernel, target, builder, math, memory),
        function_(builder.GetInsertBlock()->getParent()),
        interleaver_(builder, kInterleavedVectors) {
    for (const Stage& stage : kernel.stages) {
      if (stage.instruction != kTileInstruction) continue;
      if (!target.has_tiles) throw Unsupported(target.name, " has no instruction for tiles");
      tiles_.emplace(builder, memory, stage);
    }
  }

  void Run(const IndexEmitter& top) {
    Value* status = b_.getInt32(0);
    for (const Stage& stage : kernel_.stages) {
      if (!stage.host.empty()) continue;
      if (kernel_.BufferOf(stage).role != Buffer::Role::kStatus) {
        EmitStage(stage, top);
        continue;
      }
      memory_.Store(top, stage.name(), {}, {}, status);
      // Only the call that runs task 0 does the check, on behalf of all tasks.
      EmitIf(b_, b_.CreateIsNull(function_->getArg(kBegin)), [&] { EmitStage(stage, top); });
      status = memory_.Load(top, stage.name(), {}, {});
    }
    interleaver_.Flush();
    if (tiles_) tiles_->Release();
    b_.CreateRet(status);
  }

 private:
  // The iterations of a map are independent, so those of its unrolled loops can be interleaved.
  void EmitAssignments(const Stage& stage, IndexEmitter scope, Phase phase,
                       const Bounds& masks) override {
    const auto emit = [&] { StageEmitter::EmitAssignments(stage, std::move(scope), phase, masks); };
    const auto [interleaves, is_new] = interleaves_.try_emplace(&stage);
    if (is_new) {
      interleaves->second = !stage.reduces() && stage.ordered_name.empty() &&
                            kernel_.BufferOf(stage).role == Buffer::Role::kOutput &&
                            CostOf(stage) >= kCostOfLongFunction;
    }
    interleaves->second ? interleaver_.Add(emit) : emit();
  }

  void EmitInside(const Stage& stage, size_t level, const IndexEmitter& scope, Phase phase,
                  const Bounds& masks) override {
    if (stage.instruction == kTransposeInstruction) {
      return EmitInteriorOrEdge(stage, level, scope,
                                [&](const Stage& version, const IndexEmitter& where) {
                                  EmitTranspose(b_, memory_, version, where);
                                });
    }
    if (!tiles_ || stage.instruction != kTileInstruction) {
      return EmitIf(b_, phase == Phase::kMain ? AnyRowReads(stage, level, scope) : nullptr,
                    [&] { StageEmitter::EmitInside(stage, level, scope, phase, masks); });
    }
    if (level > 0) EmitGuests(stage, stage.loops[level - 1].name, scope);
    if (level == 0) tiles_->Clear();
    level == tiles_->level() ? tiles_->Multiply(scope) : EmitLoop(stage, level, scope, phase);
    if (level == 0) tiles_->Store(scope);
  }

  // A tap of a dilated convolution often falls into the padding for a whole tile, and then adds
  // only zeros. If the loops from `level` on are the long sum for one tap, this returns whether any
  // row of the tile reads the image. Otherwise it returns null.
  Value* AnyRowReads(const Stage& stage, size_t level, const IndexEmitter& scope) {
    if (level == 0 || level == stage.loops.size() || !stage.loops[level - 1].reduces ||
        !stage.loops[level].reduces ||
        std::ranges::count(kernel_.stages, stage.name(), &Stage::host) > 0)
      return nullptr;
    for (const Factor& factor : FactorsOf(stage)) {
      const auto is_tested = [&](const Loop& loop) {
        return std::ranges::any_of(factor.bounds,
                                   [&](const Bound& bound) { return bound.index.Uses(loop.name); });
      };
      const Loop* rows = nullptr;
      Expr steps = 1;
      for (const Loop& loop : std::span(stage.loops).subspan(level)) {
        if (loop.reduces) steps = steps * loop.extent;
        if (!is_tested(loop)) continue;
        if (rows != nullptr || loop.reduces || loop.mode != LoopMode::kUnrolled) steps = 0;
        rows = &loop;
      }
      if (rows == nullptr || !is_tested(stage.loops[level - 1]) ||
          !ProveAtMost(kMinSkippedSteps, steps))
        continue;
      Value* any = b_.getFalse();
      for (int64_t row = 0; row < scope.TripsOf(rows->name, rows->extent).value(); ++row) {
        IndexEmitter at = scope;
        at.Fix(rows->name, rows->extent, row);
        const IndexEmitter::Tests tests = at.Sort(factor.bounds);
        if (tests.never) continue;
        if (tests.uniform.empty()) return nullptr;
        any = b_.CreateOr(any, at.EmitAll(tests.uniform));
      }
      return any;
    }
    return nullptr;
  }

  bool Distribute(const Stage& /*stage*/, const Loop& loop, const IndexEmitter& /*scope*/,
                  const Iteration& iteration) override {
    if (loop.mode != LoopMode::kParallel) return false;
    EmitRepeat(b_, loop.name, function_->getArg(kBegin), function_->getArg(kEnd), iteration);
    return true;
  }

  llvm::Function* function_;
  Interleaver interleaver_;
  std::map<const Stage*, bool> interleaves_;
  std::optional<TileEmitter> tiles_;
};

}  // namespace

llvm::Function* DeclareKernel(const Target& target, llvm::Module& module) {
  llvm::IRBuilder<> b(module.getContext());
  auto* type = llvm::FunctionType::get(
      b.getInt32Ty(),
      {b.getPtrTy(), b.getPtrTy(), b.getPtrTy(), b.getInt64Ty(), b.getInt64Ty(), b.getPtrTy()},
      false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, "kernel", module);
  function->setDoesNotThrow();
  function->addFnAttr("prefer-vector-width", Cat(8 * target.vector_bytes));
  function->addFnAttr("no-jump-tables", "true");
  llvm::BasicBlock::Create(module.getContext(), "entry", function);
  return function;
}

IndexEmitter SymbolScope(llvm::IRBuilder<>& b, const Kernel& kernel) {
  Value* dimensions = b.GetInsertBlock()->getParent()->getArg(kDimensions);
  IndexEmitter scope(b);
  for (size_t i = 0; i < kernel.symbols.size(); ++i) {
    scope.BindSymbol(
        kernel.symbols[i],
        b.CreateLoad(b.getInt64Ty(), b.CreateConstGEP1_64(b.getInt64Ty(), dimensions, i)));
  }
  return scope;
}

Expr EmitKernel(const Kernel& kernel, const Target& target, llvm::Module& module) {
  Kernel in_words = kernel;
  for (Stage& stage : in_words.stages) {
    if (stage.instruction == kDotInstruction || stage.instruction == kTileInstruction)
      ReadInWords(in_words, stage);
  }
  llvm::Function* function = DeclareKernel(target, module);
  llvm::IRBuilder<> b(&function->getEntryBlock());
  MathEmitter math(b, target, function->getArg(kContext));
  IndexEmitter top = SymbolScope(b, in_words);
  top.BindSymbol(kFirstTask, function->getArg(kBegin));
  if (kernel.call) {
    EmitCall(b, *kernel.call, top);
    return kernel.call->scratch_bytes;
  }
  MemoryEmitter memory(b, math, in_words, top, function->getArg(kBuffers),
                       function->getArg(kScratch), function->getArg(kContext));
  KernelEmitter(in_words, target, b, math, memory).Run(top);
  return memory.scratch_bytes();
}

}  // namespace kiln::compiler
