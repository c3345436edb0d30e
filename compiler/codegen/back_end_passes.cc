#include "compiler/codegen/back_end_passes.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Pass.h>

#include <algorithm>
#include <array>
#include <memory>

namespace kiln::compiler {
namespace {

constexpr int64_t kMinAccumulatorsOfTile = 8;
constexpr int64_t kFewRegisters = 16;

// No kernel has what these passes look for.
constexpr std::array kIdlePasses = {
    "Expand Atomic instructions",
    "Merge contiguous icmps into a memcmp",
    "Expand memcmp() to load/stores",
    "Lower Garbage Collection Instructions",
    "Shadow Stack GC Lowering",
    "Replace intrinsics with calls to vector library",
    "Partially inline calls to library functions",
    "Expand indirectbr instructions",
    "Exception handling preparation",
    "ObjC ARC contraction",
    "Prepare callbr",
    "Safe Stack instrumentation pass",
    "Local Dynamic TLS Access Clean-up",
    "Merge disjoint stack slots",
    "X86 Optimize Call Frame",
    "X86 Avoid Store Forwarding Blocks",
    "X86 Load Value Injection (LVI) Load Hardening",
    "Shrink Wrapping analysis",
    "Live DEBUG_VALUE analysis",
    "Stack Frame Layout Analysis",
    "Remove Redundant DEBUG_VALUE analysis",
    "Fixup Statepoint Caller Saved",
    "Post RA top-down list latency scheduler",
    "Analyze Machine Code For Garbage Collection",
    "X86 Atom pad short functions",
};

// These polish scalar code and branches, of which the inner loop of a tile has next to none.
constexpr std::array kScalarPasses = {
    "Constant Hoisting",
    "Early Tail Duplication",
    "Tail Duplication",
    "Early If-Conversion",
    "Machine InstCombiner",
    "Machine code sinking",
    "PostRA Machine Sink",
    "Live Range Shrink",
    "X86 cmov Conversion",
    "X86 Domain Reassignment Pass",
    "X86 LEA Optimize",
    "X86 LEA Fixup",
    "X86 Byte/Word Instruction Fixup",
    "Machine Late Instructions Cleanup Pass",
};

// The loop IR's addresses are already a pointer from outside the loop, plus an index that an x86
// adds for nothing. A generator's are not.
constexpr std::array kAddressPasses = {"Loop Strength Reduction", "Canonicalize natural loops",
                                       "Canonicalize Freeze Instructions in Loops"};

bool HasRegisterTile(const Kernel& kernel) {
  if (kernel.call) return true;  // Every generator has one.
  return std::ranges::any_of(kernel.stages, [](const Stage& stage) {
    int64_t accumulators = 1;
    for (const Loop& loop : stage.loops) {
      if (loop.mode == LoopMode::kUnrolled && !loop.reduces) accumulators *= loop.extent.value();
    }
    return stage.reduces() && accumulators >= kMinAccumulatorsOfTile;
  });
}

}  // namespace

BackEndPasses::BackEndPasses(const Kernel& kernel, const Target& target) {
  const bool has_tile = HasRegisterTile(kernel);
  // This one would hoist the constants of an epilogue out of every loop, and make room for them by
  // spilling the innermost loop's accumulators.
  if (has_tile) left_out_.emplace_back("Early Machine Loop Invariant Code Motion");
  if (target.architecture != Target::Architecture::kX86) return;
  llvm::append_range(left_out_, kIdlePasses);
  if (kernel.call) return;
  llvm::append_range(left_out_, kAddressPasses);
  if (!has_tile) return;
  llvm::append_range(left_out_, kScalarPasses);
  // With only 16 registers, this one is what keeps a tile from spilling.
  if (target.vector_registers > kFewRegisters)
    left_out_.emplace_back("Machine Instruction Scheduler");
}

void BackEndPasses::add(llvm::Pass* pass) {
  std::unique_ptr<llvm::Pass> owned(pass);
  if (!llvm::is_contained(left_out_, pass->getPassName())) PassManager::add(owned.release());
}

}  // namespace kiln::compiler
