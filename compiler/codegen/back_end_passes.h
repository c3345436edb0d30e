#pragma once

#include <llvm/ADT/StringRef.h>
#include <llvm/IR/LegacyPassManager.h>

#include <vector>

#include "compiler/loop/kernel.h"
#include "compiler/loop/target.h"

namespace kiln::compiler {

// A pass manager for LLVM's back end that leaves out the passes from which a kernel gains nothing.
class BackEndPasses : public llvm::legacy::PassManager {
 public:
  BackEndPasses(const Kernel& kernel, const Target& target);

  void add(llvm::Pass* pass) override;

 private:
  // The names that passes display, since not all of them are registered under any other.
  std::vector<llvm::StringRef> left_out_;
};

}  // namespace kiln::compiler
