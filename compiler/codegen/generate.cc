#include "compiler/codegen/generate.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/CodeGen/Passes.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "compiler/codegen/emit_kernel.h"

namespace kiln {
namespace {

constexpr int64_t kLeastAccumulatorsOfTile = 8;

llvm::Triple StartX86() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  return llvm::Triple("x86_64-unknown-linux-gnu");
}

llvm::Triple StartArm() {
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  return llvm::Triple("aarch64-unknown-linux-gnu");
}

// Starts its back end on first use.
template <llvm::Triple (*kStart)()>
const llvm::Triple& TripleOf() {
  static const llvm::Triple triple = kStart();
  return triple;
}

std::unique_ptr<llvm::TargetMachine> MakeMachine(const Target& target) {
  const bool arm = target.architecture == Target::Architecture::kArm;
  const llvm::Triple& triple = arm ? TripleOf<StartArm>() : TripleOf<StartX86>();
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, error);
  if (backend == nullptr) throw Internal(error);
  const std::string_view cpu = arm ? "generic" : target.name.substr(0, std::strlen("x86-64-vN"));
  const std::string features =
      Cat(target.has_byte_dot ? "+avx512vnni" : "", target.has_bfloat16_dot ? ",+avx512bf16" : "",
          target.has_tiles ? ",+amx-bf16,+amx-int8" : "");
  return std::unique_ptr<llvm::TargetMachine>(
      backend->createTargetMachine(triple, cpu, features, llvm::TargetOptions(), llvm::Reloc::PIC_,
                                   llvm::CodeModel::Small, llvm::CodeGenOptLevel::Less));
}

llvm::TargetMachine& MachineFor(const Target& target) {
  thread_local std::map<std::string_view, std::unique_ptr<llvm::TargetMachine>> machines;
  std::unique_ptr<llvm::TargetMachine>& machine = machines[target.name];
  if (!machine) machine = MakeMachine(target);
  return *machine;
}

// LLVM 22's x86 back end turns a narrowing masked store of one known lane into a scalar store of
// the wide element, which overwrites its neighbours. So it is given plain stores for those.
void UnmaskSingleLaneStores(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto* store = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (store == nullptr || store->getIntrinsicID() != llvm::Intrinsic::masked_store) continue;
    const auto* mask = llvm::dyn_cast<llvm::Constant>(store->getArgOperand(2));
    std::vector<unsigned> lanes;
    for (unsigned lane = 0;
         mask != nullptr &&
         lane < llvm::cast<llvm::FixedVectorType>(mask->getType())->getNumElements();
         ++lane) {
      if (mask->getAggregateElement(lane)->isOneValue()) lanes.push_back(lane);
    }
    if (lanes.size() != 1) continue;
    llvm::IRBuilder<> b(store);
    llvm::Value* element = b.CreateExtractElement(store->getArgOperand(0), lanes[0]);
    b.CreateAlignedStore(
        element, b.CreateConstGEP1_32(element->getType(), store->getArgOperand(1), lanes[0]),
        llvm::Align(1));
    store->eraseFromParent();
  }
}

// The loop IR has vectorised and unrolled already. What is left is to put accumulators in
// registers, and to share and hoist what the emitter repeats.
void Optimize(llvm::Module& module, const llvm::TargetMachine& machine) {
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  passes.add(llvm::createSROAPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createLICMPass());
  passes.run(module);
  UnmaskSingleLaneStores(*module.getFunction("kernel"));
}

bool HasRegisterTile(const Kernel& kernel) {
  return std::ranges::any_of(kernel.stages, [](const Stage& stage) {
    int64_t accumulators = 1;
    for (const Loop& loop : stage.loops) {
      if (loop.mode == LoopMode::kUnrolled && !loop.reduces) accumulators *= loop.extent.value();
    }
    return stage.reduces() && accumulators >= kLeastAccumulatorsOfTile;
  });
}

// LLVM would hoist the constants of an epilogue out of every loop, and make room for them by
// spilling the accumulators of the innermost.
class BackEndPasses : public llvm::legacy::PassManager {
 public:
  explicit BackEndPasses(bool hoists) : hoists_(hoists) {}

  void add(llvm::Pass* pass) override {
    std::unique_ptr<llvm::Pass> owned(pass);
    if (hoists_ || pass->getPassID() != &llvm::EarlyMachineLICMID)
      PassManager::add(owned.release());
  }

 private:
  bool hoists_;
};

std::string EmitFile(const Kernel& kernel, llvm::Module& module, llvm::TargetMachine& machine,
                     llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  BackEndPasses passes(!HasRegisterTile(kernel));
  if (machine.addPassesToEmitFile(passes, stream, nullptr, type))
    throw Internal("LLVM cannot emit for this target");
  passes.run(module);
  return std::string(bytes);
}

}  // namespace

MachineCode GenerateCode(const Kernel& kernel, const Target& target, bool listings) {
  llvm::TargetMachine& machine = MachineFor(target);
  llvm::LLVMContext context;
  llvm::Module module("kernel", context);
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());

  MachineCode code;
  code.scratch_bytes = EmitKernel(kernel, target, module);
  std::string problems;
  if (llvm::raw_string_ostream stream(problems); llvm::verifyModule(module, &stream))
    throw Internal("invalid LLVM IR: ", problems);
  Optimize(module, machine);
  if (listings) {
    llvm::raw_string_ostream(code.llvm_ir) << module;
    code.assembly =
        EmitFile(kernel, *llvm::CloneModule(module), machine, llvm::CodeGenFileType::AssemblyFile);
  }
  code.object = EmitFile(kernel, module, machine, llvm::CodeGenFileType::ObjectFile);
  return code;
}

}  // namespace kiln
