// Branches and loops, at a builder's position.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <string>

namespace kiln {

// A null condition always holds.
void EmitIf(
    llvm::IRBuilder<>& b, llvm::Value* condition, const std::function<void()>& then,
    const std::function<void()>& otherwise = [] {});

// Runs at least once, which is the form that LLVM hoists out of without rotating it first.
void EmitRepeat(llvm::IRBuilder<>& b, const std::string& name, llvm::Value* begin, llvm::Value* end,
                const std::function<void(llvm::Value*)>& body);

}  // namespace kiln
