// Emits branches and loops at a builder's insertion point.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <string>

namespace kiln::compiler {

// Emits an if-else whose bodies the two callbacks emit. A null condition always holds, so only
// `then` is called and there is no branch.
void EmitIf(llvm::IRBuilder<>& b, llvm::Value* condition, const std::function<void()>& then,
            const std::function<void()>& otherwise = nullptr);

// Like EmitIf, for two bodies that each give a value. Returns the one that was computed. If only
// one of them is a vector, the other is splatted.
llvm::Value* EmitChoice(llvm::IRBuilder<>& b, llvm::Value* condition,
                        const std::function<llvm::Value*()>& then,
                        const std::function<llvm::Value*()>& otherwise);

// Emits a loop whose counter goes from `begin` up to `end`, which must be greater. The test is at
// the bottom, because LLVM can hoist code out of such a loop without rotating it first.
void EmitRepeat(llvm::IRBuilder<>& b, const std::string& name, llvm::Value* begin, llvm::Value* end,
                const std::function<void(llvm::Value*)>& body);

}  // namespace kiln::compiler
