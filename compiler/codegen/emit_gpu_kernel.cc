#include "compiler/codegen/emit_gpu_kernel.h"

#include <llvm/IR/Module.h>

#include <algorithm>

#include "compiler/codegen/emit_block_product.h"
#include "compiler/codegen/emit_control.h"
#include "compiler/codegen/emit_stage.h"
#include "compiler/codegen/nvvm.h"
#include "compiler/loop/block_product.h"

namespace kiln::compiler {
namespace {

using llvm::Value;
using Role = Buffer::Role;

llvm::Function* DeclareEntry(const Kernel& kernel, const std::string& name, llvm::Module& module) {
  llvm::IRBuilder<> b(module.getContext());
  llvm::Type* pointer = b.getPtrTy(kGlobalSpace);
  std::vector<llvm::Type*> parameters(std::ranges::count_if(kernel.buffers, &Buffer::is_argument),
                                      pointer);
  parameters.insert(parameters.end(), kernel.symbols.size(), b.getInt64Ty());
  parameters.insert(parameters.end(), {pointer, pointer});
  auto* function = llvm::Function::Create(llvm::FunctionType::get(b.getVoidTy(), parameters, false),
                                          llvm::Function::ExternalLinkage, name, module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->setDoesNotThrow();
  function->setConvergent();
  function->addFnAttr("nvvm.reqntid", Cat(kernel.threads));
  // Without this, the assembler may spill registers to make room for more blocks.
  function->addFnAttr("nvvm.minctasm", "1");
  llvm::BasicBlock::Create(module.getContext(), "entry", function);
  return function;
}

class GpuKernelEmitter : public StageEmitter {
 public:
  GpuKernelEmitter(const Kernel& kernel, const Grid& grid, const Target& target,
                   llvm::IRBuilder<>& builder, MathEmitter& math, GpuMemory& memory)
      : StageEmitter(kernel, target, builder, math, memory),
        grid_(grid),
        gpu_memory_(memory),
        thread_(ReadRegister(builder, "tid.x")),
        block_(ReadRegister(builder, "ctaid.x")) {}

  void Run(const IndexEmitter& top, Value* status) {
    for (const Stage& stage : kernel_.stages) {
      if (!stage.host.empty()) continue;
      if (!Checks(stage)) {
        EmitStage(stage, top);
        continue;
      }
      memory_.Store(top, stage.name(), {}, {}, b_.getInt32(0));
      StageEmitter::EmitStage(stage, top);
      Value* found = memory_.Load(top, stage.name(), {}, {});
      EmitIf(b_, b_.CreateIsNotNull(found), [&] {
        b_.CreateAtomicRMW(llvm::AtomicRMWInst::Max, status, found, llvm::Align(4),
                           llvm::AtomicOrdering::Monotonic,
                           b_.getContext().getOrInsertSyncScopeID("device"));
      });
    }
    b_.CreateRetVoid();
  }

 private:
  bool Checks(const Stage& stage) const { return kernel_.BufferOf(stage).role == Role::kStatus; }

  bool IsPrivate(const Stage& stage) const {
    const auto found = grid_.placements.find(kernel_.BufferOf(stage).name);
    return found != grid_.placements.end() && found->second.home == Placement::Home::kThread;
  }

  // Whether a block may run the stage more than once.
  bool Repeats(const Stage& stage) const {
    return std::ranges::any_of(kernel_.LoopsAround(stage),
                               [](const Loop& loop) { return loop.mode != LoopMode::kParallel; });
  }

  void Barrier() {
    if (kernel_.threads > 1) EmitBarrier(b_);
  }

  Value* Member(int64_t team) { return b_.CreateAnd(thread_, team - 1); }

  void EmitStage(const Stage& stage, const IndexEmitter& scope) override {
    if (!stage.instruction.empty())
      return EmitBlockProduct(b_, gpu_memory_, kernel_, grid_, stage, scope);
    const bool is_shared = !IsPrivate(stage) && &stage != &kernel_.stages.back();
    if (is_shared && Repeats(stage)) Barrier();
    StageEmitter::EmitStage(stage, scope);
    if (is_shared) Barrier();
    if (ReducesAcrossThreads(stage)) CombineAcrossTeam(stage, scope);
  }

  void EmitAssignments(const Stage& stage, IndexEmitter scope, Phase phase,
                       const Bounds& masks) override {
    const int64_t team = TeamSize(kernel_, stage);
    const bool all_store = team == 1 || IsPrivate(stage) ||
                           std::ranges::count(stage.loops, LoopMode::kThread, &Loop::mode) > 0;
    EmitIf(b_, all_store ? nullptr : b_.CreateIsNull(Member(team)),
           [&] { StageEmitter::EmitAssignments(stage, scope, phase, masks); });
  }

  bool Distribute(const Stage& stage, const Loop& loop, const IndexEmitter& scope,
                  const Iteration& iteration) override {
    const int64_t team = TeamSize(kernel_, stage);
    if (loop.mode == LoopMode::kParallel) {
      iteration(block_);
    } else if (loop.mode == LoopMode::kTeam) {
      iteration(b_.CreateUDiv(thread_, b_.getInt64(team)));
    } else if (loop.mode != LoopMode::kThread) {
      return false;
    } else if (Checks(stage) && team == kernel_.threads) {
      // All blocks share the checking.
      Value* size = b_.getInt64(team);
      TakeTurns(scope.Emit(loop.extent), b_.CreateAdd(b_.CreateMul(block_, size), thread_),
                b_.CreateMul(ReadRegister(b_, "nctaid.x"), size), iteration);
    } else {
      TakeTurns(scope.Emit(loop.extent), Member(team), b_.getInt64(team), iteration);
      if (!stage.ordered_name.empty() && !IsPrivate(stage)) Barrier();
    }
    return true;
  }

  // Emits the iterations `first`, `first + stride` and so on that are below `extent`. `first` must
  // be less than `stride`.
  void TakeTurns(Value* extent, Value* first, Value* stride, const Iteration& iteration) {
    if (extent == stride) return iteration(first);
    const auto* rest = llvm::dyn_cast<llvm::ConstantInt>(b_.CreateURem(extent, stride));
    Value* end =
        rest != nullptr && rest->isZero()
            ? extent
            : b_.CreateAdd(extent, b_.CreateSub(stride, b_.CreateAdd(first, b_.getInt64(1))));
    Value* turns = b_.CreateUDiv(end, stride);
    EmitIf(b_, b_.CreateIsNotNull(turns), [&] {
      EmitRepeat(b_, "turn", b_.getInt64(0), turns,
                 [&](Value* turn) { iteration(b_.CreateAdd(first, b_.CreateMul(turn, stride))); });
    });
  }

  // Combines `value` over each run of `lanes` neighbouring lanes. Unless `whole` is set, the other
  // lanes of the warp may be executing different code.
  Value* CombineLanes(Op combiner, ElementType type, Value* value, int64_t lanes, bool whole) {
    Value* members = b_.getInt32(-1);
    if (!whole) {
      members = b_.CreateShl(
          b_.getInt32((uint64_t{1} << lanes) - 1),
          b_.CreateTrunc(b_.CreateAnd(thread_, kWarpThreads - lanes), b_.getInt32Ty()));
    }
    for (int distance = 1; distance < lanes; distance *= 2)
      value = math_.Map(combiner, type, {value, EmitButterfly(b_, members, value, distance)});
    return value;
  }

  void CombineAcrossTeam(const Stage& stage, const IndexEmitter& scope) {
    const Op combiner = stage.assignments[0].combiner;
    const TensorType& type = grid_.placements.at(stage.name()).stored;
    const int64_t team = TeamSize(kernel_, stage);
    const int64_t warps = team / kWarpThreads;
    std::vector<Value*> values;
    for (int64_t i = 0; i < type.elements().value(); ++i) {
      values.push_back(CombineLanes(
          combiner, type.element, memory_.Load(scope, stage.name(), Delinearize(i, type.shape), {}),
          std::min(team, kWarpThreads), warps > 0));
    }
    if (warps > 1) {
      const auto slot = [&](size_t i, Value* warp) {
        return b_.CreateGEP(b_.getInt64Ty(),
                            gpu_memory_.SharedAt(grid_.workspaces.at(stage.name()) + 8 * i * warps),
                            warp);
      };
      EmitIf(b_, b_.CreateIsNull(Member(kWarpThreads)), [&] {
        for (size_t i = 0; i < values.size(); ++i)
          b_.CreateStore(values[i], slot(i, b_.CreateUDiv(thread_, b_.getInt64(kWarpThreads))));
      });
      Barrier();
      for (size_t i = 0; i < values.size(); ++i) {
        values[i] =
            CombineLanes(combiner, type.element,
                         b_.CreateLoad(values[i]->getType(), slot(i, Member(warps))), warps, true);
      }
      if (Repeats(stage)) Barrier();
    }
    for (int64_t i = 0; i < std::ssize(values); ++i)
      memory_.Store(scope, stage.name(), Delinearize(i, type.shape), {}, values[i]);
  }

  const Grid& grid_;
  GpuMemory& gpu_memory_;
  Value* thread_;
  Value* block_;
};

}  // namespace

void EmitGpuKernel(const Kernel& kernel, const Grid& grid, const Target& target,
                   const std::string& entry, llvm::Module& module) {
  llvm::Function* function = DeclareEntry(kernel, entry, module);
  const size_t last = function->arg_size() - 1;
  llvm::IRBuilder<> b(&function->getEntryBlock());
  MathEmitter math(b, target, nullptr);
  IndexEmitter top(b, true);
  for (size_t i = 0; i < kernel.symbols.size(); ++i)
    top.BindSymbol(kernel.symbols[i], function->getArg(last - 1 - kernel.symbols.size() + i));
  Value* scratch =
      b.CreatePtrAdd(function->getArg(last - 1),
                     b.CreateMul(ReadRegister(b, "ctaid.x"), top.Emit(grid.scratch_bytes)));
  GpuMemory memory(b, math, kernel, grid, top, scratch);
  GpuKernelEmitter(kernel, grid, target, b, math, memory).Run(top, function->getArg(last));
}

}  // namespace kiln::compiler
