#include "compiler/codegen/nvvm.h"

#include <llvm/IR/Module.h>

#include "base/error.h"

namespace kiln::compiler {

using llvm::Value;

Value* CallNvvm(llvm::IRBuilder<>& b, const std::string& name, std::vector<Value*> operands) {
  const llvm::Intrinsic::ID id = llvm::Intrinsic::lookupIntrinsicID("llvm.nvvm." + name);
  if (id == llvm::Intrinsic::not_intrinsic) throw Internal("LLVM has no intrinsic ", name);
  std::vector<llvm::Type*> overloads;
  if (llvm::Intrinsic::isOverloaded(id)) overloads.push_back(operands[0]->getType());
  llvm::Function* callee =
      llvm::Intrinsic::getOrInsertDeclaration(b.GetInsertBlock()->getModule(), id, overloads);
  for (size_t i = 0; i < operands.size(); ++i)
    operands[i] = b.CreateBitCast(operands[i], callee->getArg(i)->getType());
  return b.CreateCall(callee, operands);
}

Value* EmitButterfly(llvm::IRBuilder<>& b, Value* members, Value* value, int distance) {
  constexpr int kLastLane = 31;
  llvm::IntegerType* type = b.getIntNTy(value->getType()->getScalarSizeInBits());
  Value* bits = b.CreateBitCast(value, type);
  Value* result = llvm::Constant::getNullValue(type);
  for (unsigned shift = 0; shift < type->getBitWidth(); shift += 32) {
    Value* word = CallNvvm(b, "shfl.sync.bfly.i32",
                           {members, b.CreateZExtOrTrunc(b.CreateLShr(bits, shift), b.getInt32Ty()),
                            b.getInt32(distance), b.getInt32(kLastLane)});
    result = b.CreateOr(b.CreateShl(b.CreateZExtOrTrunc(word, type), shift), result);
  }
  return b.CreateBitCast(result, value->getType());
}

llvm::AllocaInst* NewVariable(llvm::IRBuilder<>& b, llvm::Type* type, const std::string& name) {
  llvm::BasicBlock& entry = b.GetInsertBlock()->getParent()->getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type, nullptr, name);
}

}  // namespace kiln::compiler
