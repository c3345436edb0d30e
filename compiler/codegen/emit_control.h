// Emits branches and loops at a builder's insertion point.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <string>

namespace kiln::compiler {

// Emits an if-else whose bodies the two callbacks emit. A null condition always holds, so only
// `then` is called and there is no branch.
void EmitIf(
    llvm::IRBuilder<>& b, llvm::Value* condition, const std::function<void()>& then,
    const std::function<void()>& otherwise = [] {});

// Emits a loop whose counter goes from `begin` up to `end`, which must be greater. The test is at
// the bottom, because LLVM can hoist code out of such a loop without rotating it first.
void EmitRepeat(llvm::IRBuilder<>& b, const std::string& name, llvm::Value* begin, llvm::Value* end,
                const std::function<void(llvm::Value*)>& body);

}  // namespace kiln::compiler
