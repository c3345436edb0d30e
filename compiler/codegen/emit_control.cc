#include "compiler/codegen/emit_control.h"

#include <array>
#include <utility>

namespace kiln::compiler {
namespace {

using llvm::BasicBlock;
using llvm::Value;

BasicBlock* NewBlock(llvm::IRBuilder<>& b, const std::string& name) {
  return BasicBlock::Create(b.getContext(), name, b.GetInsertBlock()->getParent());
}

}  // namespace

void EmitIf(llvm::IRBuilder<>& b, Value* condition, const std::function<void()>& then,
            const std::function<void()>& otherwise) {
  if (condition == nullptr) return then();
  BasicBlock* yes = NewBlock(b, "then");
  BasicBlock* no = otherwise ? NewBlock(b, "else") : nullptr;
  BasicBlock* done = NewBlock(b, "endif");
  b.CreateCondBr(condition, yes, otherwise ? no : done);
  for (const auto& [block, body] : {std::pair(yes, &then), std::pair(no, &otherwise)}) {
    if (block == nullptr) continue;
    b.SetInsertPoint(block);
    (*body)();
    b.CreateBr(done);
  }
  b.SetInsertPoint(done);
}

Value* EmitChoice(llvm::IRBuilder<>& b, Value* condition, const std::function<Value*()>& then,
                  const std::function<Value*()>& otherwise) {
  if (condition == nullptr) return then();
  std::array<std::pair<Value*, BasicBlock*>, 2> sides;
  const auto emit = [&](int side) {
    sides[side].first = side == 0 ? then() : otherwise();
    sides[side].second = b.GetInsertBlock();
  };
  EmitIf(b, condition, [&] { emit(0); }, [&] { emit(1); });
  llvm::Type* type = sides[sides[0].first->getType()->isVectorTy() ? 0 : 1].first->getType();
  llvm::PHINode* result = b.CreatePHI(type, 2);
  for (auto [value, block] : sides) {
    if (value->getType() != type)
      value = llvm::IRBuilder<>(block->getTerminator())
                  .CreateVectorSplat(llvm::cast<llvm::VectorType>(type)->getElementCount(), value);
    result->addIncoming(value, block);
  }
  return result;
}

void EmitRepeat(llvm::IRBuilder<>& b, const std::string& name, Value* begin, Value* end,
                const std::function<void(Value*)>& body) {
  BasicBlock* before = b.GetInsertBlock();
  BasicBlock* head = NewBlock(b, name + ".loop");
  b.CreateBr(head);
  b.SetInsertPoint(head);
  llvm::PHINode* counter = b.CreatePHI(b.getInt64Ty(), 2, name);
  counter->addIncoming(begin, before);
  body(counter);
  Value* next = b.CreateAdd(counter, b.getInt64(1), "", true, true);
  counter->addIncoming(next, b.GetInsertBlock());
  BasicBlock* after = NewBlock(b, name + ".end");
  b.CreateCondBr(b.CreateICmpNE(next, end), head, after);
  b.SetInsertPoint(after);
}

}  // namespace kiln::compiler
